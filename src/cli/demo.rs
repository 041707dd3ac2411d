//! The `demo` command.

use std::path::{Path, PathBuf};

use finelog_collect::simulate::{demo_serves, write_demo_store};
use finelog_model::error::Result;
use finelog_model::time::{format_duration, now_ms};

use super::output;

/// Write a store with an hour of simulated vLLM serves, up to the present
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  gpx_finelog demo /tmp/demo")]
pub struct Args {
    /// A new or empty directory, or one that holds an earlier demo, which is replaced
    dir: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    let summary = tokio::task::spawn_blocking(move || write_demo(&args.dir, now_ms())).await??;
    output::write(summary.as_bytes())
}

/// Writes the store, and returns what to tell the user.
fn write_demo(dir: &Path, now_ms: i64) -> Result<String> {
    let (serves, stories): (Vec<_>, Vec<_>) = demo_serves(now_ms).into_iter().unzip();
    let written = write_demo_store(dir, &serves, now_ms)?;
    let mut summary = format!("Wrote {written} rows of simulated telemetry to {}\n\n", dir.display());
    for (serve, story) in serves.iter().zip(stories) {
        let (from, to) = (now_ms - serve.start_ms, now_ms - serve.end_ms());
        let to = if to == 0 { "now".to_owned() } else { format!("{} ago", format_duration(to)) };
        let from = format_duration(from);
        summary += &format!("  {:<15} {} replicas, {from} ago to {to}: {story}\n", serve.job, serve.replicas);
    }
    let program = shell_word(&std::env::args().next().unwrap_or_else(|| "gpx_finelog".to_owned()));
    let source = shell_word(&dir.to_string_lossy());
    summary += &format!(
        r#"
Next, give that directory to Grafana as the data source's source, or try:
  {program} serve --source {source} --open
  {program} diagnose --source {source} --job /demo/chat
  {program} query --source {source} --query '{{"metric": "time_to_first_token_seconds", "groupBy": ["job_id"], "instant": true}}'
"#
    );
    Ok(summary)
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
