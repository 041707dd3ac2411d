//! The time that requests spend outside the engine: what the client measured, less what the server did.
//!
//! The two give a request different ids, so only the means of the same requests can be subtracted.

use std::sync::Arc;

use arrow::array::StringArray;
use finelog_model::answer::Answer;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_model::unit::Unit;
use finelog_vllm::requests::{CLIENT, Number, OBSERVER, SERVER};
use itertools::Itertools;

use super::{column, numbers, table};
use crate::context::Context;
use crate::requests::{Seen, Wanted, requests, why_none};

const MEASURES: [(&str, Number); 2] = [("First token", Number::FirstToken), ("Whole request", Number::Latency)];

/// A benchmark's clock may be this far from the server's.
const CLOCKS_APART_MS: i64 = 10_000;

const METHOD: &str =
    "-- The means of first_token_s and latency_s in the view requests, for each observer. They are subtracted only if
-- both have the same number of requests without an error, with the same sum of output_tokens and at the same time.";

pub async fn outside_engine(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let (filters, by) =
        (filters.iter().filter(|filter| filter.key != OBSERVER).cloned().collect_vec(), [OBSERVER.to_owned()]);
    let selection = Wanted { group_by: &by, ..Wanted::all(&filters, range) }.select(context).await?;
    let of = |observer: &str| selection.groups.get(&[observer.to_owned()][..]).filter(|seen| seen.succeeded() > 0);
    let sum = |seen: &Seen, number| seen.successes().iter().flat_map(|slice| slice.numbers(number)).sum::<f64>();
    let work = |seen: &Seen| (seen.succeeded(), sum(seen, Number::OutputTokens));
    let are_at_once = |a: &Seen, b: &Seen| {
        a.span(range)
            .zip(b.span(range))
            .is_some_and(|(a, b)| (a.0 - b.0).abs().max((a.1 - b.1).abs()) <= CLOCKS_APART_MS)
    };
    let (mut rows, mut notices) = (Vec::new(), Vec::new());
    let mut explain = |text: String| notices.push(Notice::new(Code::NothingToCount, text));
    match (of(CLIENT), of(SERVER)) {
        (Some(client), Some(server)) if work(client) == work(server) && are_at_once(client, server) => {
            let means = |number| [client, server].map(|seen| sum(seen, number) / seen.succeeded() as f64);
            rows.extend(MEASURES.map(|(name, number)| (name, means(number))));
            notices.push(Notice::new(
                Code::Exact,
                format!("Exact, from both records of {}.", requests(client.succeeded())),
            ));
        }
        (Some(client), Some(server)) => explain(format!(
            "The client saw {} in this range and the server {}, and they are not the same ones. Choose a range that holds one whole run.",
            requests(client.succeeded()),
            requests(server.succeeded())
        )),
        (Some(_), None) => explain("This needs the server's records too: collect vLLM's spans with --otlp.".into()),
        (None, Some(_)) => explain("This needs the client's records too: import the benchmark's results.".into()),
        (None, None) => notices.push(why_none(context, &filters, range).await),
    }
    let seconds = |name, title, value: fn([f64; 2]) -> f64| {
        numbers(name, title, Unit::Seconds, rows.iter().map(|(_, means)| value(*means)))
    };
    let columns = vec![
        column(
            "measure",
            "Mean time",
            None,
            Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, _)| name))),
        ),
        seconds("outside_s", "Outside the engine", |[client, server]| client - server),
        seconds("client_s", "Client", |[client, _]| client),
        seconds("server_s", "Server", |[_, server]| server),
    ];
    table(columns, notices, METHOD)
}
