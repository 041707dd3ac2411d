//! Finelog's nine SQL functions, with the same results.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use finelog_model::labels::compile_regex;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::errors::pass_through;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Get,
    GetInt,
    GetFloat,
    GetBool,
    HasKey,
    Length,
    Prefix,
    Contains,
    Matches,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    operation: Operation,
    returns: DataType,
    signature: Signature,
}

pub fn finelog_functions() -> Vec<Arc<ScalarUDF>> {
    let function = |(name, operation, returns)| {
        let signature = Signature::any(if operation == Operation::Length { 1 } else { 2 }, Volatility::Immutable);
        Arc::new(ScalarUDF::from(Function { name, operation, returns, signature }))
    };
    [
        ("json_get", Operation::Get, DataType::Utf8),
        ("json_get_int", Operation::GetInt, DataType::Int64),
        ("json_get_float", Operation::GetFloat, DataType::Float64),
        ("json_get_bool", Operation::GetBool, DataType::Boolean),
        ("json_contains", Operation::HasKey, DataType::Boolean),
        ("json_length", Operation::Length, DataType::Int64),
        ("prefix", Operation::Prefix, DataType::Boolean),
        ("contains", Operation::Contains, DataType::Boolean),
        ("regexp_matches", Operation::Matches, DataType::Boolean),
    ]
    .map(function)
    .into()
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let no_key = ColumnarValue::Scalar(ScalarValue::from(""));
        let Some(first) = call.args.first() else { return exec_err!("{} needs an argument", self.name) };
        let pairs = Pairs {
            left: Texts::new(first)?,
            right: Texts::new(call.args.get(1).unwrap_or(&no_key))?,
            rows: call.number_rows,
        };
        let result: ArrayRef = match self.operation {
            Operation::Get => Arc::new(pairs.map::<_, StringArray>(|json, key| match member(json, key)? {
                Value::Null => None,
                Value::String(text) => Some(Arc::<str>::from(text)),
                other => Some(other.to_string().into()),
            })),
            Operation::GetInt => Arc::new(pairs.map::<_, Int64Array>(|json, key| member(json, key)?.as_i64())),
            Operation::GetFloat => Arc::new(pairs.map::<_, Float64Array>(|json, key| member(json, key)?.as_f64())),
            Operation::GetBool => Arc::new(pairs.map::<_, BooleanArray>(|json, key| member(json, key)?.as_bool())),
            Operation::HasKey => Arc::new(pairs.map::<_, BooleanArray>(|json, key| Some(member(json, key).is_some()))),
            Operation::Length => {
                Arc::new(pairs.map::<_, Int64Array>(|json, _| match serde_json::from_str(json).ok()? {
                    Value::Array(items) => i64::try_from(items.len()).ok(),
                    Value::Object(members) => i64::try_from(members.len()).ok(),
                    _ => None,
                }))
            }
            Operation::Prefix => Arc::new(pairs.map::<_, BooleanArray>(|text, start| Some(text.starts_with(start)))),
            Operation::Contains => Arc::new(pairs.map::<_, BooleanArray>(|text, part| Some(text.contains(part)))),
            Operation::Matches => Arc::new(matches(&pairs)?),
        };
        Ok(ColumnarValue::Array(result))
    }
}

fn matches(pairs: &Pairs) -> Result<BooleanArray> {
    let (mut compiled, mut failure) = (None::<regex::Regex>, None);
    let result = pairs.map(|text, pattern| {
        if failure.is_none() && compiled.as_ref().is_none_or(|regex| regex.as_str() != pattern) {
            compiled = compile_regex(pattern).map_err(|error| failure = Some(error)).ok();
        }
        Some(compiled.as_ref()?.is_match(text))
    });
    failure.map_or(Ok(result), |error| Err(pass_through(error)))
}

/// A text argument: one value for all rows, or one for each.
struct Texts {
    values: StringViewArray,
    is_constant: bool,
}

impl Texts {
    fn new(argument: &ColumnarValue) -> Result<Self> {
        let values = match argument {
            ColumnarValue::Array(array) => Arc::clone(array),
            ColumnarValue::Scalar(scalar) => scalar.to_array()?,
        };
        let values = match values.data_type() {
            DataType::Map(..) => maps_as_json(&values)?,
            _ => cast(&values, &DataType::Utf8View)?.as_string_view().clone(),
        };
        Ok(Self { values, is_constant: matches!(argument, ColumnarValue::Scalar(_)) })
    }

    fn get(&self, row: usize) -> Option<&str> {
        let row = if self.is_constant { 0 } else { row };
        (row < self.values.len() && self.values.is_valid(row)).then(|| self.values.value(row))
    }
}

/// Some of Finelog's tables keep labels in a map column, which its JSON functions also read.
fn maps_as_json(maps: &ArrayRef) -> Result<StringViewArray> {
    let document = |entries: arrow::array::StructArray| -> Result<String> {
        let (keys, values) = (cast(entries.column(0), &DataType::Utf8)?, cast(entries.column(1), &DataType::Utf8)?);
        let members = keys.as_string::<i32>().iter().zip(values.as_string::<i32>());
        Ok(Value::Object(members.filter_map(|(key, value)| Some((key?.to_owned(), value.into()))).collect())
            .to_string())
    };
    maps.as_map().iter().map(|entries| entries.map(document).transpose()).collect()
}

struct Pairs {
    left: Texts,
    right: Texts,
    rows: usize,
}

impl Pairs {
    /// Telemetry repeats a few long documents, so each is worked out once for a batch.
    fn map<T: Clone, A: FromIterator<Option<T>>>(&self, mut compute: impl FnMut(&str, &str) -> Option<T>) -> A {
        const REMEMBERED: usize = 1024;
        let mut known: foldhash::HashMap<(&str, &str), Option<T>> = foldhash::HashMap::default();
        let (mut last, mut misses) = (None::<((&str, &str), Option<T>)>, 0);
        let row = |row| {
            let pair = (self.left.get(row)?, self.right.get(row)?);
            if let Some((_, result)) = last.as_ref().filter(|(last, _)| *last == pair) {
                return result.clone();
            }
            let result = match misses < REMEMBERED {
                true => {
                    let result = known.entry(pair).or_insert_with(|| compute(pair.0, pair.1)).clone();
                    misses = known.len();
                    result
                }
                false => compute(pair.0, pair.1),
            };
            last.insert((pair, result)).1.clone()
        };
        (0..self.rows).map(row).collect()
    }
}

/// The value of a top-level key. The other values are checked but not built.
fn member(json: &str, key: &str) -> Option<Value> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let found = parser.deserialize_map(Member(key)).ok()?;
    parser.end().ok().and(found)
}

struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(is_wanted) = members.next_key_seed(IsKey(self.0))? {
            if is_wanted {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

struct IsKey<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for IsKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<bool, D::Error> {
        key.deserialize_str(self)
    }
}

impl Visitor<'_> for IsKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<bool, E> {
        Ok(key == self.0)
    }
}
