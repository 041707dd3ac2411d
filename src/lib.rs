//! A Grafana data source, and a command-line tool, for vLLM's metrics in Finelog.
//!
//! The program's interfaces are its commands and Grafana's plugin protocol, so the library exports
//! only [`main`]. `docs/architecture.md` describes the modules.

mod cli;
mod collect;
mod error;
mod grafana;
mod labels;
mod limits;
mod query;
mod quote;
mod series;
mod simulate;
mod sql;
mod store;
mod time;
mod vllm;

use std::process::ExitCode;

use clap::Parser;

use crate::error::{Error, Result};

/// Planning SQL recurses as deep as the SQL nests. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 128 << 20;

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
