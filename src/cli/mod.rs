//! The command-line tool: one file for each command, whose `Args` holds its help.

mod cache_flags;
mod certificate;
mod collect;
mod csv;
mod demo;
mod diagnose;
mod import;
mod metric_flags;
mod output;
mod query;
mod scratch;
mod serve;
mod simulate;
mod source;
mod summary;
mod trust;
mod worker;

use clap::{CommandFactory, Parser, Subcommand};
use finelog_model::error::Result;
pub use output::tell;

/// Delta-correct answers from vLLM's metrics in Finelog.
///
/// Launched by Grafana, this program is the data source's backend.
#[derive(Debug, Parser)]
#[command(
    name = "gpx_finelog",
    version,
    after_help = "Examples:
  gpx_finelog demo /tmp/demo
  gpx_finelog summary --source /tmp/demo --job /demo/chat
  gpx_finelog query --source /tmp/demo --metric generation_tokens_total
  gpx_finelog diagnose --source /tmp/demo --job /demo/chat
  gpx_finelog serve --source /tmp/demo --open"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Summary(summary::Args),
    Query(query::Args),
    Diagnose(diagnose::Args),
    Serve(serve::Args),
    Collect(collect::Args),
    Import(import::Args),
    Demo(demo::Args),
    Worker(worker::Args),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  gpx_finelog completions bash \\\n    > ~/.local/share/bash-completion/completions/gpx_finelog"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Simulate(simulate::Args),
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_env_filter("finelog=warn");
        log.log_internal_errors(false).without_time().with_target(false).with_ansi(false).init();
        match self.command {
            Command::Summary(args) => summary::run(args).await,
            Command::Query(args) => query::run(args).await,
            Command::Diagnose(args) => diagnose::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Collect(args) => collect::run(args).await,
            Command::Import(args) => import::run(args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Worker(args) => worker::run(args).await,
            Command::Simulate(args) => simulate::run(args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "gpx_finelog", &mut script);
                output::write(&script)
            }
        }
    }
}
