//! One request's view of a store.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::label_sql::REQUESTS_VIEW;
use finelog_model::notice::{Code, Notice};
use finelog_model::sync::lock;
use futures::future::join_all;
use tokio::sync::OnceCell;

use crate::location::Location;
use crate::schema::{LOG_TABLE, TELEMETRY_TABLE};
use crate::store::Store;
use crate::table::Table;
use crate::unread;
use crate::vllm_tables::VllmTables;

/// By name. `None` is the table that SQL calls `telemetry_v1`, whatever its own name turns out to be.
type Tables = HashMap<Option<String>, Arc<OnceCell<Table>>>;

/// The tables of a store, each as it was when the request first asked for it. A clone is the same snapshot.
///
/// A table that the request never asks for is never listed, so it may be missing, empty or damaged.
#[derive(Debug, Clone)]
pub struct Snapshot {
    store: Arc<Store>,
    tables: Arc<Mutex<Tables>>,
    /// With a warning for each table that had to be left out.
    vllm_tables: Arc<OnceCell<(VllmTables, Vec<Notice>)>>,
    /// The one table that the request reads series from, if it names one.
    chosen: Option<String>,
    /// What the readers of this snapshot left out.
    left_out: Arc<Mutex<Vec<Notice>>>,
}

impl Snapshot {
    pub fn of(store: &Arc<Store>) -> Self {
        let (tables, vllm_tables, chosen, left_out) = Default::default();
        Self { store: Arc::clone(store), tables, vllm_tables, chosen, left_out }
    }

    /// A snapshot that reads series from `tables`, and lists nothing to find them.
    pub(crate) fn of_tables(store: &Arc<Store>, tables: VllmTables) -> Self {
        Self { vllm_tables: Arc::new(OnceCell::from((tables, Vec::new()))), ..Self::of(store) }
    }

    /// The same snapshot, with the table `name` in place of those that hold vLLM's rows.
    pub fn choosing(&self, name: &str) -> Self {
        Self { chosen: Some(name.to_owned()), vllm_tables: Arc::default(), ..self.clone() }
    }

    pub fn has_chosen(&self) -> bool {
        self.chosen.is_some()
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Whether a stored table hides the view `name`. Only `requests` is younger than some users' tables.
    pub async fn hides_view(&self, name: &str) -> Result<bool> {
        Ok(name == REQUESTS_VIEW && self.store().table_names().await?.iter().any(|table| table == name))
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// The main table of vLLM's rows, which SQL calls `telemetry_v1`. An error if it is known to have no rows.
    pub async fn telemetry(&self, budget: &Budget) -> Result<Table> {
        self.listed(None, budget).await?.with_rows()
    }

    /// All the tables that vLLM's rows are read from. An error if none has rows, and the log has none either.
    pub async fn vllm_tables(&self, budget: &Budget) -> Result<&VllmTables> {
        Ok(&self.vllm_tables.get_or_try_init(|| self.find_vllm_tables(budget)).await?.0)
    }

    /// The table that a user means by this name, which may be empty. `telemetry_v1` names the main one.
    pub async fn table(&self, name: &str, budget: &Budget) -> Result<Table> {
        self.listed(Some(name).filter(|name| *name != TELEMETRY_TABLE), budget).await
    }

    /// The table that is stored under this name, which may be empty. `telemetry_v1` is an older store's own table.
    pub async fn stored_table(&self, name: &str, budget: &Budget) -> Result<Table> {
        self.listed(Some(name), budget).await
    }

    /// The table of this name, if the store has it with rows. Where it lacks the table, this lists nothing more.
    pub async fn optional_table(&self, name: &str, budget: &Budget) -> Result<Option<Table>> {
        let may_exist = match self.location().server() {
            Some(server) => server.recent_tables().await?.iter().any(|table| table.name == name && table.rows() > 0),
            None => {
                let main = self.listed(None, budget).await.ok();
                main.is_none_or(|main| main.name == name || main.neighbours.iter().any(|other| other == name))
            }
        };
        if !may_exist {
            return Ok(None);
        }
        match self.stored_table(name, budget).await {
            Ok(table) => Ok(table.with_rows().ok()),
            Err(error) if error.kind() == ErrorKind::Invalid => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Adds to [`Self::notices`].
    pub fn note(&self, notice: Notice) {
        let mut left_out = lock(&self.left_out);
        if !left_out.contains(&notice) {
            left_out.push(notice);
        }
    }

    /// Warns of the files, tables and rows that the listings and the readers so far have left out.
    pub fn notices(&self) -> Vec<Notice> {
        let tables = self.tables();
        let listed = tables.values().filter_map(|cell| cell.get());
        let paths: BTreeSet<&str> = listed.flat_map(|table| table.unread.iter().map(String::as_str)).collect();
        let left_out = self.vllm_tables.get().into_iter().flat_map(|(_, notices)| notices.iter().cloned());
        let noted = lock(&self.left_out).clone();
        unread::notice(self.location(), &paths).into_iter().chain(left_out).chain(noted).collect()
    }

    async fn find_vllm_tables(&self, budget: &Budget) -> Result<(VllmTables, Vec<Notice>)> {
        if let Some(name) = &self.chosen {
            let main = Some(self.table(name, budget).await?.with_rows()?);
            return Ok((VllmTables { main, additional: Vec::new() }, Vec::new()));
        }
        let main = self.listed(None, budget).await?;
        let listed = join_all(main.siblings.iter().map(|name| self.stored_table(name, budget))).await;
        let (mut additional, mut failures) = (Vec::new(), Vec::new());
        for (name, table) in main.siblings.iter().zip(listed) {
            match table {
                Ok(table) => additional.extend(table.with_rows().ok()),
                // The folder is that of a dropped table, or of none.
                Err(error) if error.kind() == ErrorKind::Invalid => {}
                // Most such tables hold no serve, so a fault in one must not take away the serves of the others.
                Err(error) if error.kind() == ErrorKind::Source => failures.push((name, error)),
                Err(error) => return Err(error),
            }
        }
        let main_with_rows = match main.clone().with_rows() {
            Err(empty) if additional.is_empty() => {
                if !failures.is_empty() || !matches!(self.optional_table(LOG_TABLE, budget).await, Ok(Some(_))) {
                    return Err(failures.pop().map_or(empty, |(_, error)| error));
                }
                let text =
                    format!("Only the log is read, since {empty}. If another table has the metrics, set `table`.");
                self.note(Notice::new(Code::FromLog, text));
                None
            }
            table => table.ok(),
        };
        let warn = |(name, error)| {
            Notice::new(
                Code::UnreadTable,
                format!("Any serves in {name} are missing, since it cannot be read: {error}."),
            )
        };
        Ok((VllmTables { main: main_with_rows, additional }, failures.into_iter().map(warn).collect()))
    }

    async fn listed(&self, name: Option<&str>, budget: &Budget) -> Result<Table> {
        let list = || async {
            let table = Table::new(self.store.list(name, budget).await?, Arc::clone(&self.store));
            // Under its own name too, the table must be these same files.
            let _ = self.cell(Some(&table.name)).set(table.clone());
            Ok(table)
        };
        self.cell(name).get_or_try_init(list).await.cloned()
    }

    fn cell(&self, name: Option<&str>) -> Arc<OnceCell<Table>> {
        Arc::clone(self.tables().entry(name.map(String::from)).or_default())
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }
}
