//! The columns that a partitioned export keeps in the names of its folders, as in `cluster=east/part-0.parquet`.

use arrow::datatypes::Schema;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::location::File;

/// How Spark and pyarrow write NULL, and how older releases of DuckDB do.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// A column that has one value for all the rows of a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderColumn {
    pub name: String,
    pub value: Option<String>,
}

/// The columns in the path of `file`, ordered by name. One that the file has in its `own` columns is read from there.
pub fn parse(file: &File, own: &Schema) -> Vec<FolderColumn> {
    // An object that a catalog names has no modification time, and is no export.
    let Some((folders, _)) = file.path.rsplit_once('/').filter(|_| file.modified.is_some()) else { return Vec::new() };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = folders.rsplit('/').filter_map(|folder| folder.split_once('='));
    let mut columns: Vec<FolderColumn> = pairs
        .map(|(name, value)| FolderColumn {
            name: decode(name),
            value: (!NULLS.contains(&value)).then(|| decode(value)),
        })
        .filter(|column| !column.name.is_empty() && own.index_of(&column.name).is_err())
        .collect();
    // The sort is stable, so of two folders with one name the inner one is kept.
    columns.sort_by(|a, b| a.name.cmp(&b.name));
    columns.dedup_by(|a, b| a.name == b.name);
    columns
}
