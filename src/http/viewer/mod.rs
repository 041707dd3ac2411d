//! The viewer: the plugin's dashboards and Explore in a browser, without Grafana.
//!
//! Its pages are built from `frontend/viewer`, and lie beside the binary. They load the plugin's own `module.js`, which
//! calls the few routes of Grafana's HTTP API that a data source needs. No route takes settings or shows them.

mod calls;
mod frame_json;
mod pages;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use axum::Router;
use finelog_engine::Datasource;
use finelog_model::error::Result;

use crate::cli::tell;

/// `pages` is the plugin's folder. Without it they are looked for beside the binary, where they may be missing.
pub fn routes(source: Arc<Datasource>, pages: Option<PathBuf>) -> Result<Router> {
    Ok(calls::routes(source).merge(pages::routes(pages)?))
}

/// Returns at once. A machine without a browser is no reason to stop serving.
pub fn open_in_browser(url: &str) {
    let (opener, url) = (if cfg!(target_os = "macos") { "open" } else { "xdg-open" }, url.to_owned());
    // The opener may run for as long as the browser does.
    std::thread::spawn(move || {
        let mut command = Command::new(opener);
        command.arg(&url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if !command.status().is_ok_and(|status| status.success()) {
            tell(format_args!("{opener} could not start a browser: open {url} yourself"));
        }
    });
}
