//! How a line is presented: its legend and its unit.

use finelog_model::answer::Line;
use finelog_vllm::catalogue::{self, Unit};
use itertools::Itertools;

use crate::plan::{Operation, Plan, Statistic};

/// Fills `{{label}}`, `{{percentile}}` and `{{metric}}`. A label's value is never read as a template.
pub fn fill(template: &str, line: &Line) -> String {
    let (mut legend, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((key, after)) = after.split_once("}}")
    {
        legend.push_str(before);
        match (key.trim(), line.label(key.trim())) {
            ("percentile", "") => legend.extend(percentile(line.label("quantile"))),
            ("metric", "") => legend.push_str(&line.name),
            (_, value) => legend.push_str(value),
        }
        rest = after;
    }
    legend + rest
}

/// `0.999` as `99.9`, without the error of a multiplication.
fn percentile(quantile: &str) -> Option<String> {
    format!("{quantile}e2").parse::<f64>().ok().map(|percentile| percentile.to_string())
}

/// The labels' values, with a quantile as a percentile.
pub fn from_labels(line: &Line) -> Option<String> {
    let part = |(key, value): &(String, String)| match (key.as_str(), percentile(value)) {
        ("quantile", Some(percentile)) => format!("p{percentile}"),
        ("bound", _) if !value.is_empty() => format!("{value} bound"),
        _ => value.clone(),
    };
    Some(line.labels.iter().map(part).filter(|part| !part.is_empty()).join(" ")).filter(|legend| !legend.is_empty())
}

/// The legend of a metric query's line.
pub fn of_metric(template: &str, plan: &Plan, line: &Line) -> String {
    let is_own = |key: &str| plan.own_labels().contains(&key);
    if template.is_empty() {
        return from_labels(line).unwrap_or_else(|| line.name.clone());
    }
    let legend = fill(template, line).trim().to_owned();
    match line.label("bound") {
        bound if is_own("bound") && !bound.is_empty() && !template.contains("bound") => {
            format!("{legend} {bound} bound")
        }
        _ => legend,
    }
}

/// Grafana's id for the unit of a metric's own values.
pub fn stored_unit(metric: &str) -> Option<&'static str> {
    catalogue::unit(metric).map(|unit| match unit {
        Unit::Seconds => "s",
        Unit::Bytes => "bytes",
        Unit::Ratio => "percentunit",
        Unit::Count(_) => "short",
    })
}

/// Grafana's id for the unit of the plan's answer.
pub fn unit(plan: &Plan) -> Option<String> {
    match (&plan.operation, plan.statistic(), catalogue::unit(&plan.metric)) {
        (_, Some(Statistic::ShareBelow(_)), _) => Some("percentunit".into()),
        (_, Some(Statistic::Heatmap), _) => Some("short".into()),
        (Operation::Rate, _, Some(Unit::Bytes)) => Some("Bps".into()),
        (Operation::Rate, _, Some(Unit::Count("FLOP"))) => Some("flops".into()),
        (Operation::Rate, _, Some(Unit::Count(things))) => Some(format!("count:{things}/s")),
        (Operation::Rate, ..) => Some("count:/s".into()),
        _ => stored_unit(&plan.metric).map(String::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_are_filled_once() {
        let labels = [("model", "{{quantile}}"), ("quantile", "0.57")].map(|(key, value)| (key.into(), value.into()));
        let line = Line { name: "ttft".into(), labels: labels.into(), ..Line::default() };
        assert_eq!(fill("{{ model }} p{{percentile}} {{metric}}{{absent}} {{", &line), "{{quantile}} p57 ttft {{");
    }
}
