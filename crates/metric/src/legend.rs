//! How a line is presented: its legend and its unit.

use finelog_model::answer::Line;
use finelog_model::unit::Unit;
use finelog_vllm::catalogue;
use itertools::Itertools;

use crate::plan::{Operation, Plan, Statistic};

/// Fills `{{label}}`, `{{percentile}}`, `{{bounds}}` and `{{metric}}`. A label's value is never read as a template.
pub fn fill(template: &str, line: &Line) -> String {
    let (mut legend, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((key, after)) = after.split_once("}}")
    {
        legend.push_str(before);
        match (key.trim(), line.label(key.trim())) {
            ("percentile", "") => legend.extend(percentile(line.label("quantile"))),
            ("bounds", "") => legend.extend(line.bounds.map(|bounds| bounds.write(line.unit))),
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
        bound if is_own("bound") && !bound.is_empty() && !template.replace("bounds", "").contains("bound") => {
            format!("{legend} {bound} bound")
        }
        _ => legend,
    }
}

/// The unit of the plan's answer.
pub fn unit(plan: &Plan) -> Option<Unit> {
    match (&plan.operation, plan.statistic()) {
        (_, Some(Statistic::ShareBelow(_))) => Some(Unit::Ratio),
        (_, Some(Statistic::Heatmap)) => Some(Unit::Count("observations")),
        (Operation::Rate, _) => Some(Unit::per_second(catalogue::unit(&plan.metric))),
        _ => catalogue::unit(&plan.metric),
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
