//! Writes the files that tests read, also in ways that Finelog never would.

use std::fs;
use std::path::Path;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::nullif;
use finelog_collect::{Row, RowOrder, write_segment};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

/// As a row's service, it stands for NULL. As its unit, it stands for a NULL `kind`.
pub const NULL: &str = "null";

/// Writes a segment as Finelog does, unless a row asks for a [`NULL`].
pub fn write_rows(folder: &Path, level: u32, first_seq: i64, rows: &[Row], order: RowOrder) {
    let path = write_segment(folder, level, first_seq, rows, order).unwrap();
    if rows.iter().any(|row| &*row.service == NULL) {
        let batch = read(&path);
        let is_null = |name: &str| not_distinct(&batch[name], &StringArray::new_scalar(NULL)).unwrap();
        let zstd = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
        rewrite(&path, &path, zstd, |name, column| match name {
            "service" => nullif(column, &is_null("service")).ok(),
            "kind" => nullif(column, &is_null("unit")).ok(),
            _ => Some(column.clone()),
        });
    }
}

fn read(path: &Path) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(path).unwrap()).unwrap();
    builder.with_batch_size(usize::MAX).build().unwrap().next().unwrap().unwrap()
}

/// Saves a file again, with each column changed or left out.
pub fn rewrite(
    from: &Path,
    to: &Path,
    properties: WriterProperties,
    change: impl Fn(&str, &ArrayRef) -> Option<ArrayRef>,
) {
    let batch = read(from);
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.filter_map(|(field, column)| Some((field.name().as_str(), change(field.name(), column)?)));
    write(to, columns, properties);
}

pub fn write<'a>(to: &Path, columns: impl IntoIterator<Item = (&'a str, ArrayRef)>, properties: WriterProperties) {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    let mut writer = ArrowWriter::try_new(fs::File::create(to).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}
