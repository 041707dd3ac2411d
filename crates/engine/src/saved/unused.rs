//! Finds the fields of a saved query that nothing reads, since a mistyped `filters` would otherwise answer for every job.
//!
//! A field of another type of query is not among them: the editors keep those, so that changing the type loses nothing.

use finelog_model::notice::{Code, Notice};
use serde::de::{self, Deserialize, Visitor};
use serde_json::Value;

use super::filter::SavedFilter;
use super::query::{
    SavedChart, SavedEnvelope, SavedLabelValues, SavedLogs, SavedMetric, SavedPromql, SavedSql, SavedSummary,
};

/// What Grafana adds to a query: in a panel, in an alert rule, and in a new annotation.
const GRAFANAS_FIELDS: [&str; 18] = [
    "refId",
    "datasource",
    "datasourceId",
    "datasourceUid",
    "hide",
    "hidden",
    "interval",
    "intervalMs",
    "maxDataPoints",
    "timeRange",
    "resultAssertions",
    "queryCachingTTL",
    "scopes",
    "groupByKeys",
    "utcOffsetSec",
    "matchAny",
    "tags",
    "type",
];

/// What Grafana adds to an ad hoc filter.
const GRAFANAS_FILTER_FIELDS: [&str; 11] = [
    "keyLabel",
    "valueLabels",
    "condition",
    "meta",
    "origin",
    "readOnly",
    "restorable",
    "matchAllFilter",
    "forceEdit",
    "nonApplicable",
    "hidden",
];

/// A warning for each field of `query`, of its filters and of its `with` queries that has no effect.
pub fn unused_fields(query: &Value) -> Vec<Notice> {
    let known = [
        names::<SavedEnvelope>(),
        names::<SavedMetric>(),
        names::<SavedSql>(),
        names::<SavedLabelValues>(),
        names::<SavedChart>(),
        names::<SavedSummary>(),
        names::<SavedLogs>(),
        names::<SavedPromql>(),
    ];
    let mut notices = unknown(query, &known.concat(), &GRAFANAS_FIELDS, "the query");
    let inputs = query.get("with").and_then(Value::as_object).into_iter().flatten();
    for (name, input) in inputs.clone() {
        notices.extend(unknown(input, names::<SavedMetric>(), &[], &format!("`{name}` in `with`")));
    }
    notices.extend(unknown(&query["origin"], names::<SavedMetric>(), &[], "`origin`"));
    let lists = inputs
        .filter_map(|(_, input)| input.get("filters"))
        .chain(query["origin"].get("filters"))
        .chain(query.get("filters"))
        .chain(query.get("adHocFilters"));
    for filter in lists.filter_map(Value::as_array).flatten() {
        let place = format!("the filter on {}", filter["key"].as_str().unwrap_or_default());
        notices.extend(unknown(filter, names::<SavedFilter>(), &GRAFANAS_FILTER_FIELDS, &place));
    }
    notices
}

fn unknown(object: &Value, known: &[&str], grafanas: &[&str], place: &str) -> Vec<Notice> {
    let fields = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    // Grafana marks its private fields with one of these signs.
    let is_unknown = |name: &&str| !known.contains(name) && !grafanas.contains(name) && !name.starts_with(['_', '$']);
    let warn = |name: &str| {
        let hint = nearest(name, known).map_or_else(String::new, |near| format!(" Did you mean `{near}`?"));
        Notice::new(Code::UnusedField, format!("The field `{name}` of {place} is unknown, and has no effect.{hint}"))
    };
    fields.map(|(name, _)| name.as_str()).filter(is_unknown).map(warn).collect()
}

fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = |name: &str| name.chars().take(100).filter(|letter| *letter != '_').collect::<String>().to_lowercase();
    let likeness = |other: &&'a str| (strsim::jaro_winkler(&plain(name), &plain(other)), *other);
    known
        .iter()
        .map(likeness)
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|near| near.1)
}

/// The names of the fields that serde reads into `T`.
fn names<'a, T: Deserialize<'a>>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    // The names are all that is wanted, so the attempt always fails.
    let _ = T::deserialize(NameCatcher(&mut names));
    names
}

struct NameCatcher<'a>(&'a mut &'static [&'static str]);

impl<'de> de::Deserializer<'de> for NameCatcher<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is nothing to read"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistyped_field_is_named_with_the_near_one() {
        for (query, name, near) in [
            (json!({ "filter": [] }), "`filter` of the query", "`filters`"),
            (json!({ "group_by": [] }), "`group_by` of the query", "`groupBy`"),
            (json!({ "filters": [{ "key": "job_id", "op": "!=" }] }), "`op` of the filter on job_id", "`operator`"),
            (json!({ "with": { "a": { "quantile": 0.5 } } }), "`quantile` of `a` in `with`", "`quantiles`"),
            (
                json!({ "with": { "a": { "filters": [{ "key": "x", "Value": 1 }] } } }),
                "`Value` of the filter",
                "`value`",
            ),
        ] {
            let notices = unused_fields(&query);
            assert!(
                matches!(&notices[..], [only] if only.text.contains(name) && only.text.contains(near)),
                "{notices:?}"
            );
        }
    }

    #[test]
    fn what_grafana_and_the_editors_save_raises_nothing() {
        let filter =
            json!({ "key": "job_id", "keyLabel": "job_id", "operator": "=", "value": "/a", "valueLabels": ["/a"] });
        let query = json!({
            "refId": "A", "datasource": { "uid": "x" }, "hide": false, "intervalMs": 1000, "maxDataPoints": 43200, "key": "Q-1",
            "queryType": "sql", "rawSql": "SELECT 1", "metric": "x", "groupBy": [], "adHocFilters": [filter], "cleared": null,
        });
        assert_eq!(unused_fields(&query), []);
    }
}
