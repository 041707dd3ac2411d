//! Holds the frontend to the saved formats, and the released settings to their meaning.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use finelog_metric::{Aggregation, Basis, Function};
use finelog_model::labels::ALL_VALUES;
use finelog_model::limits::Limits;
use finelog_vllm::requests::Quantity;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use ts_rs::{Config, TS};

use super::filter::{NumberOrText, OPERATORS, SavedFilter};
use super::query::{
    DEFAULT_LINES, QueryType, SavedChart, SavedEnvelope, SavedLabelValues, SavedLogs, SavedMetric, SavedPromql,
    SavedSql, SavedSummary,
};
use super::settings::{SavedSecrets, SavedSettings, TextOrList};
use super::{read_query, read_settings};
use crate::request::{Chart, Format, PromqlFormat, Query};
use crate::settings::LIMIT_SETTINGS;
use crate::summary::Measure;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn typescript() -> String {
    let types = [
        QueryType::decl,
        Function::decl,
        Aggregation::decl,
        Basis::decl,
        Format::decl,
        PromqlFormat::decl,
        Chart::decl,
        NumberOrText::decl,
        TextOrList::decl,
        SavedFilter::decl,
        SavedMetric::decl,
        SavedSql::decl,
        SavedChart::decl,
        SavedSummary::decl,
        SavedLogs::decl,
        SavedPromql::decl,
        SavedLabelValues::decl,
        SavedEnvelope::decl,
        SavedSettings::decl,
        SavedSecrets::decl,
    ];
    let defaults: Map<String, Value> =
        LIMIT_SETTINGS.iter().map(|limit| (limit.name.to_owned(), (limit.get)(&Limits::default()).into())).collect();
    let limits = [
        "type SavedLimits = { [key in keyof typeof DEFAULT_LIMITS]?: NumberOrText };".to_owned(),
        format!("const DEFAULT_LIMITS = {} as const;", json!(defaults)),
        format!("const OPERATORS = {} as const;", json!(OPERATORS)),
        format!(
            "const MEASURES = {} as const;",
            json!(
                Measure::ALL
                    .iter()
                    .map(|measure| (measure.name.to_owned(), json!(measure.title)))
                    .collect::<Map<_, _>>()
            )
        ),
        format!("const REQUEST_HISTOGRAMS = {} as const;", json!(Quantity::OF_HISTOGRAMS.map(|(name, _)| name))),
        format!("const DEFAULT_LINES = {DEFAULT_LINES};"),
        format!("const ALL = {};", json!(ALL_VALUES)),
    ];
    let declarations = types.iter().map(|declare| declare(&Config::default())).chain(limits);
    format!(
        "// What the backend accepts as saved queries and settings.\n\
         // `make generate` writes this file from crates/engine/src/saved. Do not edit it.\n\n{}\n",
        declarations.map(|declaration| format!("export {declaration}")).join("\n\n")
    )
}

#[test]
fn the_frontends_types_are_generated_from_these() {
    let path = in_checkout("frontend/src/saved.generated.ts");
    if std::env::var_os("FINELOG_GENERATE").is_some() {
        std::fs::write(&path, typescript()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), typescript(), "run `make generate`");
}

#[test]
fn a_querys_type_is_decided_as_in_the_frontend() {
    let examples: Vec<Value> =
        serde_json::from_slice(&std::fs::read(in_checkout("tests/saved/query-types.json")).unwrap()).unwrap();
    assert!(!examples.is_empty());
    for example in examples {
        let found = match read_query(example["saved"].clone()).unwrap() {
            Query::Metric(_) => "metric",
            Query::Sql(_) => "sql",
            Query::Chart(_) => "chart",
            Query::Summary(_) => "summary",
            Query::Diagnose(_) => "diagnose",
            Query::LabelValues(_) => "label_values",
            Query::MetricNames(_) => "metric_names",
            Query::Logs(_) => "logs",
            Query::Promql(_) => "promql",
            Query::InTable(..) => "in another table",
        };
        assert_eq!(found, example["type"], "{example}");
    }
}

#[test]
fn every_released_setting_keeps_its_meaning() {
    let saved = json!({
        "source": " s3://logs/finelog ", "table": "\"telemetry_v1.old\"", "lookback": "10m", "workers": "a:1, b:2",
        "endpoint": "https://s3.example", "region": "auto", "tlsCaCert": "PEM", "unknown": true,
        "timeoutSeconds": 5, "memoryMiB": "2", "cacheMiB": 3, "maxConcurrentQueries": 4, "maxRows": " 6 ",
        "maxAnswerMiB": 7, "maxSeries": 8,
    });
    let names =
        ["accessKeyId", "secretAccessKey", "sessionToken", "serviceAccountKey", "token", "proxyToken", "workerToken"];
    let secrets = names.map(|name| (name.to_owned(), format!("{name}\n"))).into();
    let settings = read_settings(&saved, &secrets).unwrap();

    assert_eq!((&*settings.source, settings.table.as_deref()), ("s3://logs/finelog", Some("telemetry_v1.old")));
    assert_eq!((settings.lookback_ms, settings.workers.addresses), (600_000, vec!["a:1".to_owned(), "b:2".to_owned()]));
    let expected = Limits {
        timeout: Duration::from_secs(5),
        memory_bytes: 2 << 20,
        cache_bytes: 3 << 20,
        concurrent_queries: 4,
        rows: 6,
        answer_bytes: 7 << 20,
        series: 8,
    };
    assert_eq!(settings.limits, expected);
    let access = settings.access;
    let places = [access.endpoint, access.region, access.trusted_certificates, settings.workers.trusted_certificates];
    assert_eq!(places.map(Option::unwrap), ["https://s3.example", "auto", "PEM", "PEM"]);
    let secrets = [
        access.access_key_id,
        access.secret_access_key,
        access.session_token,
        access.service_account_key,
        access.token,
        access.proxy_token,
        settings.workers.token,
    ];
    assert_eq!(secrets.map(Option::unwrap), names);
}

#[test]
fn a_blank_setting_takes_its_default_and_a_wrong_one_is_named() {
    let read = |name: &str, value: Value| read_settings(&json!({ "source": "/data", name: value }), &HashMap::new());
    for (name, blank) in ["table", "workers", "maxRows"].into_iter().cartesian_product([json!(null), json!(" ")]) {
        let settings = read(name, blank).unwrap();
        assert_eq!((settings.table, settings.workers.addresses.len(), settings.limits), (None, 0, Limits::default()));
    }
    for (name, wrong) in [("table", json!(1)), ("workers", json!([1])), ("maxRows", json!(0)), ("lookback", json!("5"))]
    {
        assert!(read(name, wrong).err().unwrap().to_string().contains(name), "{name}");
    }
}
