//! The tables that hold vLLM's rows.
//!
//! Finelog routes a row by its service, so vLLM inside another program lands in that program's table. An older store
//! has one table for all services, and a migration copies its rows without removing them. Whatever reads these tables
//! already counts a row that was delivered twice once, so it also counts a migrated row once.

use finelog_model::label_sql;
use finelog_model::quote::{identifier, literal};
use finelog_model::series::Series;
use itertools::Itertools;

use crate::schema::{NODE_TABLE, TELEMETRY_TABLE};
use crate::table::Table;

const VLLM: &str = "vllm";
const SOURCE_LABEL: &str = "metric_source";

/// What the views read. Both of Finelog's schemas have these.
const VIEW_COLUMNS: &str = "timestamp_ms, seq, batch_id, record_index, service, kind, name, value, body_json,
      resource_attributes_json, attributes_json, \"cluster\"";

/// The same columns without rows.
const NO_ROWS: &str = "(
    SELECT 0 AS timestamp_ms, 0 AS seq, '' AS batch_id, 0 AS record_index, '' AS service, '' AS kind, '' AS name,
      0.0 AS value, '' AS body_json, '' AS resource_attributes_json, '' AS attributes_json, '' AS \"cluster\"
    WHERE FALSE) AS vllm_rows";

/// There is at least one table, unless the store has only a log.
#[derive(Debug, Clone)]
pub struct VllmTables {
    /// The table that SQL calls `telemetry_v1`, unless it is empty. All its rows count.
    pub main: Option<Table>,
    /// The other telemetry tables that have rows. Only those of a series that [`is_of_vllm`] count.
    pub additional: Vec<Table>,
}

impl VllmTables {
    /// What to put after `FROM` to read the rows that count.
    pub fn relation(&self) -> String {
        match (&self.main, self.additional.as_slice()) {
            (Some(main), []) => return identifier(&main.name),
            (None, []) => return NO_ROWS.into(),
            _ => {}
        }
        let all_of = |table: &Table| format!("SELECT {VIEW_COLUMNS}\n    FROM {}", identifier(&table.name));
        let some_of = |table| format!("{}\n    WHERE {}", all_of(table), is_of_vllm_sql());
        let mut selects = self.main.iter().map(all_of).chain(self.additional.iter().map(some_of));
        format!("(\n    {}) AS vllm_rows", selects.join("\n    UNION ALL\n    "))
    }
}

/// Whether a series in a table that other programs write to is vLLM's.
pub fn is_of_vllm(series: &Series) -> bool {
    series.service == VLLM || series.label(SOURCE_LABEL) == VLLM
}

/// [`is_of_vllm`] as a condition on stored rows.
pub fn is_of_vllm_sql() -> String {
    format!("(service = {0} OR {1} = {0})", literal(VLLM), label_sql::json(SOURCE_LABEL))
}

pub(crate) fn may_hold_vllm_rows(table: &str) -> bool {
    table != NODE_TABLE
        && table.strip_prefix(TELEMETRY_TABLE).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
