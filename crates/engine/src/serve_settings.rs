//! Reads the engines' settings, which come from their info metrics, their logs and `--setting`.

use std::collections::{BTreeMap, HashMap};

use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::{Selector, SeriesReader, Sighting, StoredSeries};
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_vllm::diagnosis::SeenSetting;
use finelog_vllm::settings::{self, METRICS};

use crate::context::Context;

/// The labels that say which of a job's engines a setting is for, the most telling first.
const PLACE: [&str; 4] = ["ReplicaId", "pod", "instance", "task_id"];

/// A cluster, a job, the first of the [`PLACE`] labels that a setting has, and its value.
type Place = (String, String, &'static str, String);

pub struct ServeSettings(HashMap<Place, Vec<SeenSetting>>);

impl ServeSettings {
    /// Those of the jobs that `filters` select. A log's rows lack the labels that other filters may test.
    pub async fn read(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Self> {
        let jobs = filters.iter().filter(|filter| ["cluster", "job_id"].contains(&filter.key.as_str())).cloned();
        let names = METRICS.map(String::from).into();
        let selector = Selector::new(Some(names), jobs.collect(), range.scan(context.shared.lookback_ms));
        let selected = context.reader.select(&selector, &context.budget).await?;
        let logged = context.reader.logged_settings(&selector.filters, selector.range, &context.budget).await?;
        let mut spans = BTreeMap::<_, (i64, i64)>::new();
        let seen: Vec<Sighting> = selected.series.iter().filter_map(StoredSeries::sighting).chain(logged).collect();
        for &Sighting { ref series, first, last } in &seen {
            context.budget.checkpoint().await?;
            let (source, shown) = settings::shown_by(series);
            let key = PLACE.into_iter().find(|key| !series.label(key).is_empty()).unwrap_or("task_id");
            for setting in shown {
                let span = spans.entry((place(series, key), setting, source)).or_insert((first, last));
                *span = (span.0.min(first), span.1.max(last));
            }
        }
        let mut places = HashMap::<Place, Vec<SeenSetting>>::new();
        for ((place, setting, source), (first, last)) in spans {
            places.entry(place).or_default().push(SeenSetting { setting, source, first, last });
        }
        Ok(Self(places))
    }

    /// The settings of the engine that exports `series`.
    pub fn of_engine(&self, series: &Series) -> Vec<SeenSetting> {
        PLACE.into_iter().filter_map(|key| self.0.get(&place(series, key))).flatten().cloned().collect()
    }

    /// Each setting with its job, in no order.
    pub fn all(&self) -> impl Iterator<Item = (&str, &SeenSetting)> {
        self.0.iter().flat_map(|((_, job, ..), own)| own.iter().map(move |seen| (job.as_str(), seen)))
    }
}

fn place(series: &Series, key: &'static str) -> Place {
    (series.cluster.clone(), series.label("job_id").to_owned(), key, series.label(key).to_owned())
}
