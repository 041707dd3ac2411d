//! One request's view of a store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use tokio::sync::OnceCell;

use crate::location::Location;
use crate::schema::TELEMETRY_TABLE;
use crate::store::Store;
use crate::table::Table;

/// The tables of a store, each as it was when the request first asked for it. A clone is the same snapshot.
///
/// A table that the request never asks for is never listed, so it may be missing, empty or damaged.
#[derive(Debug, Clone)]
pub struct Snapshot {
    store: Arc<Store>,
    tables: Arc<Mutex<HashMap<String, Arc<OnceCell<Table>>>>>,
}

impl Snapshot {
    pub fn of(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), tables: Arc::default() }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// The table that holds vLLM's rows, which SQL calls `telemetry_v1`. An error if it is known to have no rows.
    pub async fn telemetry(&self, budget: &Budget) -> Result<Table> {
        self.table(TELEMETRY_TABLE, budget).await?.with_rows()
    }

    /// The table of this name, which may be empty. `telemetry_v1` names the one that holds vLLM's rows.
    pub async fn table(&self, name: &str, budget: &Budget) -> Result<Table> {
        let list = || async {
            let listing = self.store.list(Some(name).filter(|name| *name != TELEMETRY_TABLE), budget).await?;
            let table = Table::new(listing, Arc::clone(&self.store));
            // Under its own name too, the table must be these same files.
            let _ = self.cell(&table.name).set(table.clone());
            Ok(table)
        };
        self.cell(name).get_or_try_init(list).await.cloned()
    }

    fn cell(&self, name: &str) -> Arc<OnceCell<Table>> {
        Arc::clone(self.tables.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default())
    }
}
