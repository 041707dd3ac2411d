//! Queries that are wrong or too large get an error that names the cause.

use std::time::Duration;

use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::limits::Limits;
use itertools::Itertools;

use super::in_memory::InMemory;
use crate::{Evaluation, Expression, Labels, NAME, Steps, evaluate};

/// Evaluates at 100 s, on 200 series with a sample each second.
async fn run(query: &str, limits: Limits) -> Result<Evaluation> {
    let series = |nth: i32| {
        let labels = Labels::new([(NAME, "x"), ("n", &nth.to_string())]);
        (labels, (0..100).map(|second| (second * 1000, Some(second as f64))).collect())
    };
    let storage = InMemory((0..200).map(series).collect());
    evaluate(&Expression::parse(query)?, Steps::instant(100_000)?, 300_000, &storage, &Budget::alone(limits)).await
}

#[test]
fn a_query_that_is_too_long_or_too_deep_is_refused() {
    for (query, cause) in [
        ("(".repeat(101) + "1" + &")".repeat(101), "too deep"),
        (["x"; 300].join(" + "), "too deep"),
        ("-".repeat(300) + "x", "too deep"),
        (["1"; 6000].join("+"), "too long"),
        (format!("x{{a=\"{}\"}}", "a".repeat(1 << 20)), "too long"),
        (format!("x{{{}}}", (0..201).map(|nth| format!("a=~\"{nth}.\"")).join(",")), "regular expressions"),
        ("x{a=~\"((a{1000}){1000}){1000}\"}".into(), "compiles to more"),
        (["x{a=~`(a{100}){100}`}"; 5].join("+"), "compile to over"),
    ] {
        // The program's threads have large stacks, and a test's does not.
        let parsing =
            std::thread::Builder::new().stack_size(64 << 20).spawn(move || Expression::parse(&query).map(drop));
        let error = parsing.unwrap().join().unwrap().unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn work_stops_at_the_limits_of_the_budget() {
    let small = || Limits { memory_bytes: 4 << 20, series: 100, ..Limits::default() };
    let doubling = "label_join(".repeat(40) + "x" + &", \"n\", \"\", \"n\", \"n\")".repeat(40);
    for (query, limits, kind) in [
        ("max(max_over_time(x[100s:10ms]))", small(), ErrorKind::TooLarge),
        ("max_over_time(x[1y:1ms])", small(), ErrorKind::Limit),
        ("x", small(), ErrorKind::Limit),
        ("x[1m]", small(), ErrorKind::Limit),
        (&doubling, small(), ErrorKind::TooLarge),
        ("sum(x)", Limits { timeout: Duration::ZERO, ..small() }, ErrorKind::Timeout),
    ] {
        assert_eq!(run(query, limits).await.unwrap_err().kind(), kind, "{query}");
    }
    // All 200 columns would take 16 MB.
    run("max_over_time(sum(x)[100s:10ms])", Limits { memory_bytes: 8 << 20, ..small() }).await.unwrap();
}

/// Every way to put three pieces together, and to cut one character out of a query.
#[tokio::test]
async fn no_text_panics() {
    let pieces = [
        "x",
        "[5m]",
        "[:]",
        "[1e30]",
        "offset",
        "-",
        "@",
        "1e308",
        "(",
        ")",
        "{}",
        "\"é",
        "sum by (a)",
        "0e5",
        "é",
        "_",
    ];
    let query = r#"topk by (n) (1_0, rate(x{n=~"[[:a\\Qé", "b"!='c',}[1m + 0x1] @ end() offset -(1s))[5m:step()+1])"#;
    let cut = query.char_indices().map(|(at, letter)| format!("{}{}", &query[..at], &query[at + letter.len_utf8()..]));
    let joined = itertools::iproduct!(pieces, pieces, pieces).map(|(a, b, c)| format!("{a} {b} {c}"));
    for query in joined.chain(cut) {
        if let Ok(expression) = Expression::parse(&query) {
            let _ = (expression.tree(), expression.formatted());
            let outcome = run(&query, Limits::default()).await;
            assert!(outcome.err().is_none_or(|error| error.kind() != ErrorKind::Internal), "{query}");
        }
    }
}
