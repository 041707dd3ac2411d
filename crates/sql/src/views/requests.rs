//! The rows of `requests`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::DataType::{self, Float64, Int64, Utf8View};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::StoreReader;
use finelog_series::requests::{Request, RequestChunk, by_origin, distinct};
use finelog_vllm::requests::{ERROR_KEY, ID_KEY, Number, OBSERVER};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::provider::{Definition, NumberedRows, Units};

#[derive(Debug)]
pub struct RequestsView {
    pub reader: StoreReader,
    pub budget: Budget,
    pub range: TimeRange,
}

impl Definition for RequestsView {
    /// The chunks among which a request may be repeated.
    type Unit = Vec<Arc<RequestChunk>>;
    type Row = (Arc<RequestChunk>, usize);

    const ROW_COLUMNS: &[(&str, DataType)] = &[
        ("timestamp_ms", Int64),
        (ID_KEY, Utf8View),
        (ERROR_KEY, Utf8View),
        (Number::StartMs.key(), Int64),
        (Number::Queue.key(), Float64),
        (Number::FirstToken.key(), Float64),
        (Number::Prefill.key(), Float64),
        (Number::Decode.key(), Float64),
        (Number::Latency.key(), Float64),
        (Number::PromptTokens.key(), Int64),
        (Number::OutputTokens.key(), Int64),
    ];
    const IS_OF_METRICS: bool = false;
    const LABEL_COLUMNS: &[&str] = &[OBSERVER];

    fn units(
        &self,
        _names: Option<BTreeSet<String>>,
        jobs: Option<BTreeSet<String>>,
    ) -> BoxFuture<'_, Units<Self::Unit>> {
        async move {
            let (chunks, memory) = self.reader.requests(jobs, self.range, &self.budget).await?;
            Ok((by_origin(chunks), memory))
        }
        .boxed()
    }

    fn series(chunks: &Self::Unit) -> impl Iterator<Item = &Arc<Series>> {
        chunks.iter().map(|chunk| &chunk.series)
    }

    fn rows(&self, chunks: &Self::Unit, numbers: &[Option<u32>]) -> Result<NumberedRows<Self::Row>> {
        let wanted = chunks.iter().zip(numbers).filter_map(|(chunk, number)| Some((Arc::clone(chunk), (*number)?)));
        let (chunks, numbers): (Vec<_>, Vec<_>) = wanted.unzip();
        let numbers: std::collections::HashMap<_, _> = chunks.iter().map(Arc::as_ptr).zip(numbers).collect();
        let slices = distinct(&chunks, self.range, &self.budget)?.into_iter();
        let slices = slices.filter_map(|slice| Some((*numbers.get(&Arc::as_ptr(&slice.chunk))?, slice))).collect_vec();
        let rows = slices
            .into_iter()
            .flat_map(|(number, slice)| slice.rows.map(move |row| (number, (Arc::clone(&slice.chunk), row))));
        Ok((Box::new(rows), self.budget.reservation()))
    }

    fn column<'a>(index: usize, rows: impl Iterator<Item = &'a Self::Row>) -> ArrayRef {
        let requests = rows.map(|(chunk, row)| chunk.columns.get(*row));
        let Some(key) = index.checked_sub(3).map(|position| Number::ALL[position]) else {
            let text = |request: Request<'a>| if index == 1 { request.id() } else { request.error() };
            return match index {
                0 => Arc::new(Int64Array::from_iter_values(requests.map(|request| request.time()))),
                _ => Arc::new(
                    requests.map(text).map(|text| (!text.is_empty()).then_some(text)).collect::<StringViewArray>(),
                ),
            };
        };
        let numbers = requests.map(|request| Some(request.number(key)).filter(|number| !number.is_nan()));
        match key.is_whole() {
            true => Arc::new(numbers.map(|number| Some(number? as i64)).collect::<Int64Array>()),
            false => Arc::new(numbers.collect::<Float64Array>()),
        }
    }
}
