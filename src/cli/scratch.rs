//! A store that lasts for one command, filled from saved files or by watching a serve.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use finelog_collect::{Collection, Import, Keep, Reporter, Setting, probe};
use finelog_model::error::{Error, Result};
use finelog_model::time::format_duration;
use finelog_store::Access;
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::TempDir;
use tokio::time::{Instant, sleep_until};

use super::collect::interruption;
use super::import;

/// A watch takes this many scrapes after its first, unless they would be further apart than the longest interval.
const SCRAPES: u32 = 20;
const LONGEST_INTERVAL: Duration = Duration::from_secs(15);

/// How often progress is printed where there is no terminal to draw it on.
const PROGRESS_LINES: u32 = 4;

pub struct Scratch {
    folder: TempDir,
    job: String,
    settings: Vec<Setting>,
}

impl Scratch {
    pub fn new(job: String, settings: Vec<Setting>) -> Result<Self> {
        let folder =
            tempfile::tempdir().map_err(|error| Error::source(format!("cannot make a temporary folder: {error}")))?;
        Ok(Self { folder, job, settings })
    }

    pub fn source(&self) -> String {
        self.folder.path().display().to_string()
    }

    pub async fn import(&self, files: Vec<PathBuf>) -> Result<()> {
        let (to, job, settings, files) =
            (self.source(), self.job.clone(), self.settings.clone(), import::with_times(files)?);
        import::show(Import {
            to,
            access: Access::default(),
            job,
            replica: None,
            files,
            settings,
            keep: Keep::default(),
            keeps_lines: false,
        })
        .await
    }

    /// Scrapes `endpoints` for `time`, or until the user interrupts.
    pub async fn watch(&self, endpoints: Vec<String>, time: Duration) -> Result<()> {
        let interval = (time / SCRAPES).min(LONGEST_INTERVAL);
        probe(&endpoints, interval).await?;
        let style = ProgressStyle::with_template("{wide_bar} {msg}").map_err(Error::internal)?;
        let progress = ProgressBar::new(100).with_style(style);
        let bar = progress.clone();
        let reporter = Reporter::new(move |message| bar.suspend(|| super::tell(message)));
        reporter.note(format!(
            "watching for {}; Ctrl-C judges what has been seen",
            format_duration(time.as_millis() as i64)
        ));

        let (interrupted, waited) = (interruption()?, wait(time + interval / 2, &progress));
        let stop = async {
            tokio::select! { () = interrupted => {}, () = waited => {} }
        };
        let (to, job, settings) = (self.source(), self.job.clone(), self.settings.clone());
        let collection = Collection {
            to,
            access: Access::default(),
            job,
            replica: None,
            endpoints,
            keep: Keep::default(),
            log: None,
            keeps_lines: false,
            otlp: None,
            interval,
            settings,
        };
        let outcome = collection.run(reporter, stop).await;
        progress.finish_and_clear();
        outcome
    }
}

async fn wait(time: Duration, progress: &ProgressBar) {
    let (start, is_drawn) = (Instant::now(), std::io::stderr().is_terminal());
    for percent in 1..=100 {
        sleep_until(start + time / 100 * percent).await;
        let left = format!("{} s left", (time / 100 * (100 - percent)).as_secs());
        if !is_drawn && percent % (100 / PROGRESS_LINES) == 0 && percent < 100 {
            super::tell(&left);
        }
        progress.set_message(left);
        progress.set_position(percent.into());
    }
}
