//! The tables, columns and functions that SQL can use, for the editor's completion.

use arrow::datatypes::SchemaRef;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::label_sql::VIEWS;
use finelog_store::Snapshot;
use finelog_store::schema::{TELEMETRY_TABLE, telemetry_schema};
use itertools::Itertools;

use crate::session::with_functions;
use crate::views::schema_of_view;

#[derive(Debug)]
pub struct Vocabulary {
    /// The views, and the tables that have rows.
    pub tables: Vec<(String, SchemaRef)>,
    pub functions: Vec<String>,
}

impl Vocabulary {
    pub async fn of(snapshot: &Snapshot, budget: &Budget) -> Result<Self> {
        let views = VIEWS.into_iter().filter_map(|view| Some((view.to_owned(), schema_of_view(view)?)));
        let stored = stored_tables(snapshot, budget).await?;
        let views = views.filter(|(view, _)| stored.iter().all(|(table, _)| table != view)).collect_vec();
        let tables = [views, stored].concat();
        let state = with_functions(SessionStateBuilder::new_with_default_features())?;
        let functions = state.udfs().into_iter().chain(state.udafs()).chain(state.udwfs());
        Ok(Self { tables, functions: functions.sorted_unstable().dedup().collect() })
    }
}

async fn stored_tables(snapshot: &Snapshot, budget: &Budget) -> Result<Vec<(String, SchemaRef)>> {
    if let Some(server) = snapshot.location().server() {
        let tables = server.tables().await?.into_iter().filter(|table| table.name != TELEMETRY_TABLE);
        let tables = tables.map(|table| (table.name.clone(), table.schema()));
        return Ok([(TELEMETRY_TABLE.to_owned(), telemetry_schema())].into_iter().chain(tables).collect());
    }
    let (telemetry, mut tables) = (snapshot.telemetry(budget).await, Vec::new());
    for name in snapshot.store().table_names().await?.into_iter().filter(|name| name != TELEMETRY_TABLE) {
        let table = match snapshot.table(&name, budget).await {
            // A query on this table will say what is wrong with it, and the others can be read without it.
            Err(error) if error.kind() == ErrorKind::Source => continue,
            table => table?,
        };
        if !table.segments.is_empty() {
            tables.push((name, table.descriptor.schema.clone()));
        }
    }
    match telemetry {
        Ok(table) => tables.insert(0, (TELEMETRY_TABLE.to_owned(), table.descriptor.schema.clone())),
        Err(error) if tables.is_empty() => return Err(error),
        // The other tables can be read without it.
        Err(_) => {}
    }
    Ok(tables)
}
