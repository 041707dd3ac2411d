//! The four functions with which a dashboard's variable asks for its options.

use finelog_model::error::{Error, Result};
use finelog_promql::{Expression, NAME, SeriesSelector, Steps, Value, compile_search, format_value};

use super::listing::{self, Listing};
use crate::context::Context;

/// The options, if `text` is a call of one of the functions. `all` is what they are chosen from.
pub async fn options(context: &Context, text: &str, all: Listing, time: i64) -> Result<Option<Vec<String>>> {
    let Some((function, inside)) = text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) else {
        return Ok(None);
    };
    let matching = |selector: &str| {
        let selectors = Some(selector).filter(|text| !text.trim().is_empty()).map(SeriesSelector::parse).transpose()?;
        Ok::<_, Error>(Listing { selectors: selectors.into_iter().collect(), ..all.clone() })
    };
    Ok(Some(match function.trim() {
        "label_names" => listing::label_keys(context, &matching(inside)?).await?,
        "label_values" => {
            let (selector, key) = inside.rsplit_once(',').unwrap_or(("", inside));
            let key = key.trim().trim_matches('"');
            if key.is_empty() || key.contains(['{', '}', '"']) {
                return Err(Error::invalid("label_values needs a label's name last, as in label_values(up, job)"));
            }
            listing::label_values(context, key, &matching(selector)?).await?
        }
        "metrics" => {
            let pattern = compile_search(inside.trim())?;
            listing::label_values(context, NAME, &all)
                .await?
                .into_iter()
                .filter(|name| pattern.is_match(name))
                .collect()
        }
        "query_result" => {
            let expression = Expression::parse(inside)?;
            match super::evaluate(context, &expression, Steps::instant(time)?, None, &all.filters).await?.value {
                Value::Scalar(_, number) => vec![format_value(number)],
                Value::Text(_, text) => vec![text],
                Value::Vector(lines) => lines.iter().filter_map(as_text).collect(),
                Value::Matrix(_) => {
                    return Err(Error::invalid("query_result needs an instant vector, not a range vector"));
                }
            }
        }
        _ => return Ok(None),
    }))
}

/// As Grafana writes it, since a variable's regular expression picks from this text.
fn as_text(line: &finelog_promql::Line) -> Option<String> {
    let (&(time, value), mut labels) = (line.points.first()?, line.labels.clone());
    labels.set(NAME, "");
    Some(format!("{}{labels} {} {time}", line.labels.get(NAME), format_value(value)))
}
