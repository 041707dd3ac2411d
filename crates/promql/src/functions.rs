//! The functions and aggregations that can be called, by name.

use crate::eval::{Fold, OverTime, Pointwise, calendar};

#[derive(Debug, Clone, Copy)]
pub enum Function {
    Pointwise(Pointwise),
    /// Takes the step's time if it is given no vector.
    Calendar(fn(f64) -> f64),
    OverTime(OverTime),
    Fold(Fold),
    Absent,
    AbsentOverTime,
    Bottom,
    CountValues,
    HistogramFraction,
    HistogramQuantile,
    LabelJoin,
    LabelReplace,
    Pi,
    Quantile,
    Scalar,
    Sort {
        is_descending: bool,
    },
    Time,
    Timestamp,
    Top,
    Vector,
}

/// These read only native histograms, which Finelog cannot store.
pub const FOR_NATIVE_HISTOGRAMS: [&str; 5] =
    ["histogram_avg", "histogram_count", "histogram_stddev", "histogram_stdvar", "histogram_sum"];

const fn math(function: fn(f64) -> f64) -> Function {
    Function::Pointwise(Pointwise::Math(function))
}

/// Each name, with its parameters.
const ALL: &[(&str, &str, Function)] = &[
    ("abs", "vector", math(f64::abs)),
    ("absent", "vector", Function::Absent),
    ("absent_over_time", "range", Function::AbsentOverTime),
    ("acos", "vector", math(f64::acos)),
    ("acosh", "vector", math(f64::acosh)),
    ("asin", "vector", math(f64::asin)),
    ("asinh", "vector", math(f64::asinh)),
    ("atan", "vector", math(f64::atan)),
    ("atanh", "vector", math(f64::atanh)),
    ("avg", "vector", Function::Fold(Fold::Avg)),
    ("avg_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Avg))),
    ("bottomk", "k, vector", Function::Bottom),
    ("ceil", "vector", math(f64::ceil)),
    ("changes", "range", Function::OverTime(OverTime::Changes)),
    ("clamp", "vector, min, max", Function::Pointwise(Pointwise::Clamp)),
    ("clamp_max", "vector, max", Function::Pointwise(Pointwise::ClampMax)),
    ("clamp_min", "vector, min", Function::Pointwise(Pointwise::ClampMin)),
    ("cos", "vector", math(f64::cos)),
    ("cosh", "vector", math(f64::cosh)),
    ("count", "vector", Function::Fold(Fold::Count)),
    ("count_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Count))),
    ("count_values", "label, vector", Function::CountValues),
    ("day_of_month", "[vector]", Function::Calendar(calendar::day_of_month)),
    ("day_of_week", "[vector]", Function::Calendar(calendar::day_of_week)),
    ("day_of_year", "[vector]", Function::Calendar(calendar::day_of_year)),
    ("days_in_month", "[vector]", Function::Calendar(calendar::days_in_month)),
    ("deg", "vector", math(f64::to_degrees)),
    ("delta", "range", Function::OverTime(OverTime::Delta)),
    ("deriv", "range", Function::OverTime(OverTime::Deriv)),
    ("exp", "vector", math(f64::exp)),
    ("first_over_time", "range", Function::OverTime(OverTime::First)),
    ("floor", "vector", math(f64::floor)),
    ("group", "vector", Function::Fold(Fold::Present)),
    ("histogram_fraction", "lower, upper, buckets", Function::HistogramFraction),
    ("histogram_quantile", "quantile, buckets", Function::HistogramQuantile),
    ("hour", "[vector]", Function::Calendar(calendar::hour)),
    ("idelta", "range", Function::OverTime(OverTime::LastDelta)),
    ("increase", "range", Function::OverTime(OverTime::Increase)),
    ("irate", "range", Function::OverTime(OverTime::LastRate)),
    ("label_join", "vector, target, separator, source...", Function::LabelJoin),
    ("label_replace", "vector, target, replacement, source, regex", Function::LabelReplace),
    ("last_over_time", "range", Function::OverTime(OverTime::Last)),
    ("ln", "vector", math(f64::ln)),
    ("log10", "vector", math(f64::log10)),
    ("log2", "vector", math(f64::log2)),
    ("max", "vector", Function::Fold(Fold::Max)),
    ("max_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Max))),
    ("min", "vector", Function::Fold(Fold::Min)),
    ("min_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Min))),
    ("minute", "[vector]", Function::Calendar(calendar::minute)),
    ("month", "[vector]", Function::Calendar(calendar::month)),
    ("pi", "", Function::Pi),
    ("predict_linear", "range, seconds", Function::OverTime(OverTime::Predict)),
    ("present_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Present))),
    ("quantile", "quantile, vector", Function::Quantile),
    ("quantile_over_time", "quantile, range", Function::OverTime(OverTime::Quantile)),
    ("rad", "vector", math(f64::to_radians)),
    ("rate", "range", Function::OverTime(OverTime::Rate)),
    ("resets", "range", Function::OverTime(OverTime::Resets)),
    ("round", "vector, [multiple]", Function::Pointwise(Pointwise::Round)),
    ("scalar", "vector", Function::Scalar),
    ("sgn", "vector", math(|value| if value == 0.0 { value } else { value.signum() })),
    ("sin", "vector", math(f64::sin)),
    ("sinh", "vector", math(f64::sinh)),
    ("sort", "vector", Function::Sort { is_descending: false }),
    ("sort_desc", "vector", Function::Sort { is_descending: true }),
    ("sqrt", "vector", math(f64::sqrt)),
    ("stddev", "vector", Function::Fold(Fold::Deviation)),
    ("stddev_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Deviation))),
    ("stdvar", "vector", Function::Fold(Fold::Variance)),
    ("stdvar_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Variance))),
    ("sum", "vector", Function::Fold(Fold::Sum)),
    ("sum_over_time", "range", Function::OverTime(OverTime::Fold(Fold::Sum))),
    ("tan", "vector", math(f64::tan)),
    ("tanh", "vector", math(f64::tanh)),
    ("time", "", Function::Time),
    ("timestamp", "vector", Function::Timestamp),
    ("topk", "k, vector", Function::Top),
    ("vector", "scalar", Function::Vector),
    ("year", "[vector]", Function::Calendar(calendar::year)),
];

pub fn find(name: &str) -> Option<Function> {
    ALL.iter().find(|(own, ..)| *own == name).map(|(.., function)| *function)
}

/// Each name, with a call that shows its parameters.
pub fn signatures() -> impl Iterator<Item = (&'static str, String)> {
    ALL.iter().map(|(name, parameters, _)| (*name, format!("{name}({parameters})")))
}
