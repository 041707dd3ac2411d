//! Finds the viewer's files, and serves them at the paths where Grafana's packages look for theirs.

use std::path::{Path, PathBuf};

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use axum::http::{HeaderValue, StatusCode};
use axum::routing::get;
use finelog_model::error::{Error, Result};
use tower_http::services::{ServeDir, ServeFile};
use tower_http::set_header::SetResponseHeaderLayer;

use crate::cli::tell;

const PLUGIN_ID: &str = "finelog-vllm-datasource";
const INDEX: &str = "viewer/index.html";
/// The addresses that `frontend/viewer/App.tsx` draws.
const PAGES: [&str; 4] = ["/", "/d/{uid}", "/d/{uid}/{slug}", "/explore"];

/// Nothing is loaded from another host, or sent to one. Grafana's components need `eval` and inline styles.
const CONTENT_POLICY: &str = "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn routes(named: Option<PathBuf>) -> Result<Router> {
    let pages = match named {
        Some(folder) => match missing_file(&folder) {
            None => files(&folder),
            Some(file) => {
                let folder = folder.display();
                return Err(Error::invalid(format!("--pages {folder} has no {file}. {}", where_they_are())));
            }
        },
        None => match own_folder().filter(|folder| missing_file(folder).is_none()) {
            Some(folder) => files(&folder),
            None => without_files(),
        },
    };
    let not_found = "There is no such page. The viewer starts at /, and Prometheus's API is under /api/v1.\n";
    Ok(pages.fallback((StatusCode::NOT_FOUND, not_found)))
}

/// A link to the binary, such as one on `PATH`, leads to the same pages.
fn own_folder() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.canonicalize().ok()?.parent()?.to_owned())
}

fn missing_file(folder: &Path) -> Option<&'static str> {
    [INDEX, "module.js", "plugin.json"].into_iter().find(|file| !folder.join(file).is_file())
}

fn where_they_are() -> String {
    format!(
        "The viewer's pages are in {PLUGIN_ID}-{}.zip: unzip it, and give its folder {PLUGIN_ID} to --pages. \
        In a checkout, `make frontend` writes them to dist.",
        env!("CARGO_PKG_VERSION")
    )
}

/// Only the named parts of the folder are served, since anything else may lie beside a binary.
fn files(folder: &Path) -> Router {
    let file = |name: &str| ServeFile::new(folder.join(name));
    let directory = |name: &str| ServeDir::new(folder.join(name)).append_index_html_on_directories(false);
    let cached = |rule| SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static(rule));
    let plugin = |name: &str| format!("/public/plugins/{PLUGIN_ID}/{name}");

    // The zip gives its files one date, which does not tell two builds of a day apart. So these are never cached.
    let changing = PAGES
        .into_iter()
        .fold(Router::new(), |router, page| router.route_service(page, file(INDEX)))
        .route_service(&plugin("module.js"), file("module.js"))
        .route_service(&plugin("plugin.json"), file("plugin.json"))
        .nest_service(&plugin("dashboards"), directory("dashboards"))
        .nest_service(&plugin("img"), directory("img"))
        .layer(cached("no-store"));
    // The scripts' names hold a hash of their content.
    let assets = Router::new().nest_service("/public", directory("viewer")).layer(cached("private, max-age=86400"));
    let policy = SetResponseHeaderLayer::overriding(CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    changing.merge(assets).layer(policy)
}

fn without_files() -> Router {
    let advice = format!("There are no pages beside this binary, so it serves only the API. {}", where_they_are());
    tell(format_args!("{advice}"));
    PAGES.into_iter().fold(Router::new(), |router, page| router.route(page, get(format!("{advice}\n"))))
}
