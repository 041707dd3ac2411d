//! Bounds the SQL functions that make a large value from a small number, outside the memory pool.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::Result;
use datafusion::functions::{string, unicode};
use datafusion::functions_nested::{range, repeat, resize};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use finelog_model::error::Error;

use crate::errors::pass_through;

/// What a function such as `repeat` may make for one batch of rows.
pub const MAX_GENERATED_BYTES: usize = 32 << 20;

const MS_PER_DAY: f64 = 86_400_000.0;
const ELEMENT_BYTES: f64 = 8.0;

/// How the size of a result follows from the arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    /// The arguments are a value, and how often to repeat it.
    Repeats,
    /// The arguments are a text, and its new length.
    Pads,
    /// The arguments are a list, its new length, and a filler.
    Resizes,
    /// The arguments are a stop, or a start, a stop and a step.
    Counts,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    function: Arc<ScalarUDF>,
    growth: Growth,
}

/// Replacements for DataFusion's functions of the same names.
pub fn bounded_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let functions = [
        (string::repeat(), Growth::Repeats),
        (repeat::array_repeat_udf(), Growth::Repeats),
        (unicode::lpad(), Growth::Pads),
        (unicode::rpad(), Growth::Pads),
        (resize::array_resize_udf(), Growth::Resizes),
        (range::range_udf(), Growth::Counts),
        (range::gen_series_udf(), Growth::Counts),
    ];
    functions.into_iter().map(|(function, growth)| Arc::new(ScalarUDF::from(Bounded { function, growth })))
}

impl Bounded {
    /// About the size of the result, for all rows together.
    fn result_bytes(&self, arguments: &[ColumnarValue]) -> Result<f64> {
        // A constant becomes one row, which stands for all.
        let array = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(scalar) => scalar.to_array(),
        };
        let arrays: Vec<ArrayRef> = arguments.iter().map(array).collect::<Result<_>>()?;
        let read = |position: usize, measure: fn(&ArrayRef) -> Option<Vec<f64>>, default: f64| {
            let column = arrays.get(position).and_then(measure).unwrap_or_default();
            move |row: usize| column.get(row).or(column.first()).copied().unwrap_or(default)
        };
        let (first, second, third) = (read(0, numbers, 0.0), read(1, numbers, 0.0), read(2, numbers, 1.0));
        let size = read(if self.growth == Growth::Resizes { 2 } else { 0 }, sizes, ELEMENT_BYTES);
        let bytes = |row| match self.growth {
            Growth::Repeats | Growth::Resizes => size(row) * second(row),
            Growth::Pads => second(row),
            Growth::Counts if arrays.len() == 1 => first(row) * ELEMENT_BYTES,
            Growth::Counts if third(row) == 0.0 => 0.0,
            Growth::Counts => (second(row) - first(row)) / third(row) * ELEMENT_BYTES,
        };
        let rows = arrays.iter().map(|array| array.len()).max().unwrap_or(0);
        // A NULL is NaN, which `max` makes nothing.
        Ok((0..rows).map(|row| bytes(row).max(0.0)).sum())
    }
}

/// Integers as they are, and times and intervals in milliseconds.
fn numbers(array: &ArrayRef) -> Option<Vec<f64>> {
    let scale = match array.data_type() {
        DataType::Interval(_) => {
            let intervals = array.as_primitive_opt::<IntervalMonthDayNanoType>()?.iter();
            let ms = intervals.map(|interval| {
                interval.map_or(f64::NAN, |interval| {
                    (f64::from(interval.months) * 30.0 + f64::from(interval.days)) * MS_PER_DAY
                        + interval.nanoseconds as f64 / 1e6
                })
            });
            return Some(ms.collect());
        }
        DataType::Date32 => MS_PER_DAY,
        DataType::Timestamp(TimeUnit::Second, _) => 1e3,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1e-3,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1e-6,
        other if other.is_integer() || other.is_temporal() => 1.0,
        _ => return None,
    };
    let integers = cast(array, &DataType::Int64).ok()?;
    Some(
        integers
            .as_primitive::<Int64Type>()
            .iter()
            .map(|number| number.map_or(f64::NAN, |number| number as f64 * scale))
            .collect(),
    )
}

/// The bytes of each text, or on average of any nested value.
fn sizes(array: &ArrayRef) -> Option<Vec<f64>> {
    if array.data_type().is_nested() {
        return Some(vec![array.to_data().get_slice_memory_size().ok()? as f64 / array.len().max(1) as f64]);
    }
    let lengths = cast(&length(array).ok()?, &DataType::Float64).ok()?;
    Some(lengths.as_primitive::<Float64Type>().iter().map(|bytes| bytes.unwrap_or(0.0).max(1.0)).collect())
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.result_bytes(&arguments.args)? > MAX_GENERATED_BYTES as f64 {
            return Err(pass_through(Error::limit(format!(
                "{}() would make more than the limit of {} MiB at once: ask it for less",
                self.name(),
                MAX_GENERATED_BYTES >> 20
            ))));
        }
        self.function.invoke_with_args(arguments)
    }
}
