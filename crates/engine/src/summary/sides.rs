//! The two sides of a comparison: a serve, and its baseline.

use finelog_model::error::Result;
use finelog_model::labels::{Filter, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_vllm::catalogue::HEARTBEAT;
use itertools::Itertools;

use super::presence::{self, Presence};
use crate::absence;
use crate::context::Context;

pub struct Sides {
    /// The serve, and then the baseline if there is one.
    pub all: Vec<Side>,
    /// What keeps the two from being compared fairly, or at all.
    pub notices: Vec<Notice>,
}

pub struct Side {
    /// `serve` or `baseline`.
    pub role: &'static str,
    /// Its jobs.
    pub name: String,
    pub filters: Vec<Filter>,
    /// `None` if it has no samples in the range.
    pub presence: Option<Presence>,
}

impl Side {
    pub fn title(&self) -> String {
        if self.role == "serve" { self.name.clone() } else { format!("{} ({})", self.name, self.role) }
    }
}

impl Sides {
    /// The baseline is selected by `filters` too, but for those on the job.
    pub async fn find(context: &Context, filters: &[Filter], baseline: Option<&str>, range: TimeRange) -> Result<Self> {
        let (mut all, mut notices) = (Vec::new(), Vec::new());
        let mut selections = vec![("serve", filters.to_vec())];
        match baseline {
            Some("") => {
                let text = "There is no baseline: this time range holds no other serve. Widen it until it holds both.";
                notices.push(Notice::new(Code::Uneven, text));
            }
            Some(job) => {
                let others = filters.iter().filter(|filter| filter.key != "job_id").cloned();
                selections.push(("baseline", others.chain([Filter::equals("job_id", job)]).collect()));
            }
            None => {}
        }
        for (role, filters) in selections {
            let presence = presence::find(context, &filters, &[], range).await?.into_values().next();
            let jobs = presence.as_ref().map(|seen| seen.jobs.clone()).or_else(|| required_values(&filters, "job_id"));
            let name = jobs.iter().flatten().join(", ");
            match &presence {
                None => {
                    notices.push(absence::explain(context, HEARTBEAT, &filters, range).await?.naming([name.clone()]))
                }
                Some(seen) if seen.began_earlier => {
                    let text = format!("{name} began before the time range. Widen it to compare from the start.");
                    notices.push(Notice::new(Code::Uneven, text));
                }
                Some(_) => {}
            }
            if let Some(job) =
                baseline.filter(|job| jobs.as_ref().is_some_and(|own| own.len() > 1 && own.contains(*job)))
            {
                let text =
                    format!("The serve's numbers include those of its baseline {job}. Filter on the serve's job_id.");
                notices.push(Notice::new(Code::Uneven, text));
            }
            all.push(Side { role, name, filters, presence });
        }
        Ok(Self { all, notices })
    }
}
