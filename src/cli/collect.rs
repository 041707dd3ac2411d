//! The `collect` command.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use finelog_collect::{Collection, Keep, NamePattern, Reporter, Setting};
use finelog_model::error::{Error, Result};
use finelog_model::time::parse_duration;
use finelog_store::Access;
use tokio::signal::unix::{SignalKind, signal};

use super::trust::Trust;

const SHORTEST_INTERVAL_MS: i64 = 10;

/// Collect a running serve's metrics, log and requests
///
/// Runs until it is interrupted, or until the log ends if that is a pipe and the only source.
#[derive(Debug, clap::Args)]
#[command(
    group(ArgGroup::new("sources").required(true).multiple(true).args(["scrape", "log", "otlp"])),
    after_help = "Examples:
  gpx_finelog collect --to ./telemetry --job my-serve \\
    --scrape http://localhost:8000/metrics --log serve.log
  gpx_finelog collect --to http://finelog:10001 --job my-app \\
    --scrape 10.0.0.1:8080 --scrape 10.0.0.2:8080"
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// A /metrics endpoint of vLLM or of a Ray node. Repeat it for several: each is its own replica
    #[arg(long, value_name = "URL")]
    scrape: Vec<String>,
    /// vLLM's log, or - for standard input. With --enable-logging-iteration-details it has every step
    #[arg(long, value_name = "FILE|-")]
    log: Option<PathBuf>,
    /// Receive the spans of vLLM's --otlp-traces-endpoint here, by gRPC and HTTP. A port alone is on 127.0.0.1
    #[arg(long, value_name = "ADDRESS")]
    otlp: Option<String>,
    /// The time between scrapes
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_interval)]
    interval: Duration,
}

// The flags that `import` has too.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// A directory, or a Finelog server's address (its token is read from FINELOG_TOKEN)
    #[arg(long, value_name = "DIR|URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub to: String,
    /// The serve's name in dashboards: its job_id
    #[arg(long, value_name = "ID")]
    pub job: String,
    /// The replica's name within the job [default: 0]
    #[arg(long, value_name = "ID")]
    pub replica: Option<String>,
    /// Also keep the metrics whose whole name matches, such as 'http_.*', beside vLLM's. Repeat it for several
    #[arg(long, value_name = "REGEX", value_parser = NamePattern::parse)]
    pub keep: Vec<NamePattern>,
    /// Also store the log's lines, for the logs query and Explore. They can hold prompts
    #[arg(long)]
    pub keep_lines: bool,
    #[command(flatten)]
    pub given: Given,
    #[command(flatten)]
    trust: Trust,
}

// The flag that `diagnose` has too.
#[derive(Debug, clap::Args)]
pub struct Given {
    /// A setting of the engine by vLLM's name, such as max_num_seqs=256, for the diagnosis. Repeat it for several
    #[arg(long = "setting", value_name = "KEY=VALUE", value_parser = Setting::parse, allow_hyphen_values = true)]
    pub settings: Vec<Setting>,
}

impl Target {
    /// A directory needs none.
    pub fn access(&self) -> Result<Access> {
        if self.to.contains("://") { self.trust.access() } else { Ok(Access::default()) }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let access = args.target.access()?;
    let Args {
        target: Target { to, job, replica, keep, keep_lines: keeps_lines, given: Given { settings }, .. },
        scrape,
        log,
        otlp,
        interval,
    } = args;
    if keeps_lines && log.is_none() {
        return Err(Error::invalid("--keep-lines keeps the lines of --log: name the log too"));
    }
    if !keep.is_empty() && scrape.is_empty() {
        return Err(Error::invalid("--keep keeps metrics of --scrape: name an endpoint too"));
    }
    let (reporter, keep) = (Reporter::new(super::tell), Keep(keep));
    Collection { to, access, job, replica, endpoints: scrape, keep, log, keeps_lines, otlp, interval, settings }
        .run(reporter, interruption()?)
        .await
}

fn parse_interval(text: &str) -> Result<Duration> {
    match parse_duration(text)? {
        ms if ms < SHORTEST_INTERVAL_MS => Err(Error::invalid(format!("the shortest is {SHORTEST_INTERVAL_MS}ms"))),
        ms => Ok(Duration::from_millis(ms.unsigned_abs())),
    }
}

/// Ends at the first request to stop. A second one ends the process without waiting for the last write.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut request = async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let (first, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        request().await;
        let _ = first.send(());
        // `timeout` and shells signal both a process and its group, which is still one request.
        let _ = tokio::time::timeout(Duration::from_secs(1), async {
            loop {
                request().await;
            }
        })
        .await;
        request().await;
        std::process::exit(130);
    });
    Ok(async { drop(stopped.await) })
}
