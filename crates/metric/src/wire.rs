//! How the values of a plan and of a partial result are written for another process, where serde has no way of its own.
//!
//! Each is a module for `#[serde(with)]`. Floats travel as their bits, since JSON has no infinity.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub mod float {
    use super::*;

    pub fn serialize<S: Serializer>(number: &f64, to: S) -> Result<S::Ok, S::Error> {
        number.to_bits().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
        u64::deserialize(from).map(f64::from_bits)
    }
}

pub mod points {
    use super::*;
    use crate::bare_lines::Points;

    pub fn serialize<S: Serializer>(points: &Points, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(points.iter().map(|(time, value)| (time, value.to_bits())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Points, D::Error> {
        let points = Vec::<(i64, u64)>::deserialize(from)?;
        Ok(points.into_iter().map(|(time, bits)| (time, f64::from_bits(bits))).collect())
    }
}

pub mod range {
    use finelog_model::time::TimeRange;

    use super::*;

    pub fn serialize<S: Serializer>(range: &TimeRange, to: S) -> Result<S::Ok, S::Error> {
        (range.from(), range.to()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<TimeRange, D::Error> {
        let (start, end) = Deserialize::deserialize(from)?;
        TimeRange::new(start, end).map_err(D::Error::custom)
    }
}

pub mod step {
    use finelog_model::time::Step;

    use super::*;

    pub fn serialize<S: Serializer>(step: &Option<Step>, to: S) -> Result<S::Ok, S::Error> {
        step.map(Step::ms).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Step>, D::Error> {
        Option::deserialize(from)?.map(Step::new).transpose().map_err(D::Error::custom)
    }
}

pub mod series {
    use std::sync::Arc;

    use finelog_model::series::{IdentityColumns, Series};
    use finelog_vllm::spelling;

    use super::*;

    pub fn serialize<S: Serializer>(series: &Arc<Series>, to: S) -> Result<S::Ok, S::Error> {
        let IdentityColumns { name, cluster, service, kind, resource_json, attributes_json } = series.identity();
        [name, cluster, service, kind, resource_json, attributes_json].serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Series>, D::Error> {
        let [name, cluster, service, kind, resource_json, attributes_json] = &<[String; 6]>::deserialize(from)?;
        let columns = IdentityColumns { name, cluster, service, kind, resource_json, attributes_json };
        Ok(Arc::new(spelling::identify(columns)))
    }
}

pub mod filters {
    use std::collections::BTreeSet;

    use finelog_model::labels::{Comparison, Filter, Test, compile_regex};

    use super::*;

    #[derive(Serialize, Deserialize)]
    enum Written {
        Anything,
        OneOf(BTreeSet<String>),
        /// With its anchors.
        Pattern(String),
        Compares(String, f64),
    }

    pub fn serialize<S: Serializer>(filters: &[Filter], to: S) -> Result<S::Ok, S::Error> {
        let write = |test: &Test| match test {
            Test::Anything => Written::Anything,
            Test::OneOf(values) => Written::OneOf(values.clone()),
            Test::Pattern(pattern) => Written::Pattern(pattern.as_str().to_owned()),
            Test::Compares(comparison, limit) => Written::Compares(comparison.sign().to_owned(), *limit),
        };
        to.collect_seq(filters.iter().map(|filter| (&filter.key, filter.negated, write(&filter.test))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Filter>, D::Error> {
        let read = |(key, negated, written)| {
            let test = match written {
                Written::Anything => Test::Anything,
                Written::OneOf(values) => Test::OneOf(values),
                Written::Pattern(pattern) => Test::Pattern(compile_regex(&pattern).map_err(D::Error::custom)?),
                Written::Compares(sign, limit) => {
                    let comparison = Comparison::ALL.into_iter().find(|comparison| comparison.sign() == sign);
                    Test::Compares(comparison.ok_or_else(|| D::Error::custom("an unknown comparison"))?, limit)
                }
            };
            Ok(Filter { key, negated, test })
        };
        Vec::deserialize(from)?.into_iter().map(read).collect()
    }
}
