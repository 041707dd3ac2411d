//! A Grafana data source, and a command-line tool, for vLLM's metrics in Finelog.
//!
//! The program's interfaces are its commands and Grafana's plugin protocol, so the library exports
//! only [`main`]. `docs/architecture.md` describes the crates that do the work.

mod cli;
mod grafana;
mod http;

use std::process::ExitCode;

use clap::Parser;
use finelog_engine::STACK_BYTES;
use finelog_model::error::{Error, Result};

/// Serves Grafana if it launched the process, and otherwise runs the command line.
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli::tell(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let command = (!grafana::launched_us()).then(cli::Cli::parse);
    // Queries have threads of their own. These serve the doors, and on a worker they run its plans.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Error::internal)?;
    let work = || async {
        match command {
            Some(command) => command.run().await,
            None => grafana::serve().await,
        }
    };
    let outcome = std::thread::scope(|scope| {
        let main = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || runtime.block_on(work()));
        main.map_err(Error::internal)?.join().map_err(|_| Error::internal("the command panicked"))?
    });
    // A read of standard input, or a runaway query, must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
