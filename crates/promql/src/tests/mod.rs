//! Runs cases in the text form of Prometheus's own tests: the project's, and Prometheus's.

mod in_memory;
mod limits;
mod script;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[tokio::test]
async fn the_projects_cases_pass() {
    let (mut run, mut failures) = (0, Vec::new());
    for entry in std::fs::read_dir(in_checkout("tests/promql")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "test") {
            for (line, outcome) in script::run(&std::fs::read_to_string(&path).unwrap(), |_| true).await {
                run += 1;
                failures.extend(outcome.err().map(|cause| format!("{}:{line}: {cause}", path.display())));
            }
        }
    }
    assert!(run > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

/// The evaluations that fail must be exactly those that docs/promql.md lists.
#[tokio::test]
async fn prometheuss_core_cases_pass() {
    let shared = match std::env::var("FINELOG_SHARED") {
        Ok(folder) if folder == "none" => return,
        Ok(folder) => PathBuf::from(folder),
        Err(_) if !in_checkout("../shared").exists() => return,
        Err(_) => in_checkout("../shared"),
    };
    let folder = shared.join("promql/promqltest");
    let cases = std::fs::read_to_string(folder.join("cases.jsonl")).unwrap();
    let cases = cases.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let core = cases.filter(|case| case["cls"] == "core");
    let core = core.map(|case| (case["file"].as_str().unwrap().to_owned(), case["line"].as_u64().unwrap() as usize));
    let (mut run, mut failures) = (0, Vec::new());
    for (file, lines) in core.into_group_map() {
        let text = std::fs::read_to_string(folder.join(format!("{file}.test"))).unwrap();
        for (line, outcome) in script::run(&text, |line| lines.contains(&line)).await {
            run += 1;
            failures.extend(outcome.err().map(|cause| (format!("{file}.test:{line}"), cause)));
        }
    }
    let docs = std::fs::read_to_string(in_checkout("docs/promql.md")).unwrap();
    let listed: BTreeSet<&str> = docs.split('`').filter(|code| code.contains(".test:")).collect();
    let failed: BTreeSet<&str> = failures.iter().map(|(place, _)| place.as_str()).collect();
    let report = failures.iter().sorted().map(|(place, cause)| format!("{place}: {cause}")).join("\n");
    assert!(failed == listed, "the docs list {listed:?}, and these failed:\n{report}");
    assert_eq!(run, 939);
    assert!(run - failed.len() >= 930, "{report}");
}
