//! What an alert rule may be given of an answer.
//!
//! A rule reads numbers and never notices, so it must not get a number that is known to be incomplete. But one job's
//! trouble must not keep the others from being judged.

use std::collections::BTreeSet;

use finelog_model::answer::{Answer, Body, Line, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::notice::{Notice, Severity};

/// The answer with no value in each line that is incomplete. An error if that leaves nothing to judge.
pub fn for_alert(mut answer: Answer) -> Result<Answer> {
    let partial: Vec<&Notice> = answer.notices.iter().filter(|notice| notice.severity() == Severity::Partial).collect();
    let Some(first) = partial.first() else { return Ok(answer) };
    let refuse = |notice: &Notice| Error::limit(format!("an alert cannot use a partial answer. {}", notice.text));
    if let Some(about_all) = partial.iter().find(|notice| notice.groups.is_empty()) {
        return Err(refuse(about_all));
    }
    let Body::Lines(Shape::Instant | Shape::TimeSeries, lines) = &mut answer.body else { return Err(refuse(first)) };
    let groups: BTreeSet<_> = partial.iter().flat_map(|notice| &notice.groups).collect();
    // A line's labels begin with those of its group.
    let keys = groups.first().map_or(0, |group| group.len());
    let group_of = |line: &Line| line.labels.iter().take(keys).cloned().collect::<Vec<_>>();
    lines.retain(|line| !groups.contains(&group_of(line)));
    let sound = group_of(lines.first().ok_or_else(|| refuse(first))?);

    // Without lines of its own, a group would look to Grafana as if it had recovered. It gets those of a sound one, empty.
    let models: Vec<Line> = lines.iter().filter(|line| group_of(line) == sound).cloned().collect();
    for (group, model) in itertools::iproduct!(groups, &models) {
        let labels = group.iter().chain(model.labels.iter().skip(keys)).cloned().collect();
        let points = model.points.iter().map(|(time, _)| (*time, f64::NAN)).collect();
        lines.push(Line { labels, points, legend: None, ..model.clone() });
    }
    Ok(answer)
}
