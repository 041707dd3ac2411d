//! Writes a query's value, with the text that Prometheus gives for each time and number.

use finelog_engine::promql::{Labels, Line, Value, format_value};

use super::reply::Json;

/// The usual length of `[1785254400,"1234.5678901234567"],`.
const POINT_BYTES: usize = 36;

/// Below this, a whole number's shortest digits are all of its digits.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

pub fn write_value(json: &mut Json, value: &Value) {
    match value {
        Value::Scalar(time, number) => write_single(json, "scalar", *time, &format_value(*number)),
        Value::Text(time, text) => write_single(json, "string", *time, text),
        Value::Vector(lines) => {
            json.raw(r#"{"resultType":"vector","result":"#);
            let samples = lines.iter().filter_map(|line| Some((&line.labels, line.points.first()?)));
            json.array(samples, |json, (labels, point)| {
                json.raw(r#"{"metric":"#);
                write_labels(json, labels);
                json.raw(r#","value":"#);
                write_point(json, point);
                json.raw("}");
            });
        }
        Value::Matrix(lines) => {
            json.reserve(POINT_BYTES * lines.iter().map(|line| line.points.len()).sum::<usize>());
            json.raw(r#"{"resultType":"matrix","result":"#);
            json.array(lines, |json, Line { labels, points }| {
                json.raw(r#"{"metric":"#);
                write_labels(json, labels);
                json.raw(r#","values":"#);
                json.array(points, write_point);
                json.raw("}");
            });
        }
    }
    json.raw("}");
}

pub fn write_labels(json: &mut Json, labels: &Labels) {
    json.raw("{");
    json.with_commas(labels.iter(), |json, (key, value)| {
        json.string(key);
        json.raw(":");
        json.string(value);
    });
    json.raw("}");
}

/// The time of a scalar or a string has no trailing zeros, unlike that of a point.
fn write_single(json: &mut Json, kind: &str, time: i64, text: &str) {
    json.raw(&format!(r#"{{"resultType":"{kind}","result":[{},"#, time as f64 / 1e3));
    json.string(text);
    json.raw("]");
}

fn write_point(json: &mut Json, &(time, number): &(i64, f64)) {
    json.raw(if time < 0 { "[-" } else { "[" });
    let (seconds, ms) = (time.unsigned_abs() / 1000, time.unsigned_abs() % 1000);
    let mut digits = itoa::Buffer::new();
    json.raw(digits.format(seconds));
    if ms > 0 {
        json.raw(match ms {
            ..10 => ".00",
            10..100 => ".0",
            _ => ".",
        });
        json.raw(digits.format(ms));
    }
    json.raw(",\"");
    write_number(json, number);
    json.raw("\"]");
}

/// The shortest digits that read back as `number`, with an exponent only below 1e-6 and from 1e21.
fn write_number(json: &mut Json, number: f64) {
    let (size, whole) = (number.abs(), number as i64);
    if size < EXACT_INTEGERS && (whole as f64).to_bits() == number.to_bits() {
        json.raw(itoa::Buffer::new().format(whole));
    } else if (1e-5..EXACT_INTEGERS).contains(&size) {
        // Here ryu uses no exponent either.
        json.raw(ryu::Buffer::new().format_finite(number));
    } else if size == 0.0 || !size.is_finite() || (1e-6..1e21).contains(&size) {
        json.raw(&format_value(number));
    } else {
        write_with_exponent(json, number);
    }
}

/// Go gives an exponent a sign, and at least two digits.
fn write_with_exponent(json: &mut Json, number: f64) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(number);
    match text.split_once("e-") {
        Some((digits, exponent)) => json.raw(&format!("{digits}e-{exponent:0>2}")),
        None => json.raw(&text.replace('e', "e+")),
    }
}
