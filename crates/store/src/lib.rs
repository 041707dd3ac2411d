//! Which files make up each table of a store now, and the client of a Finelog server.
//!
//! A [`Store`] lasts as long as its data source, and remembers what it has learnt about files. Each request takes a
//! [`Snapshot`] of it, and gets [`Table`]s from that.

mod access;
mod allowed;
mod bucket;
mod catalog;
mod cloud;
mod describer;
mod descriptor;
mod directory;
mod disk;
mod disk_cache;
mod disk_listing;
mod exports;
mod file_names;
mod folder_columns;
mod footer;
mod http;
mod layout;
mod live;
mod location;
mod reader;
mod relisting;
mod resident;
mod saved_segments;
pub mod schema;
mod segment;
mod server;
mod share;
mod snapshot;
mod span;
mod store;
mod table;
mod unread;
mod vllm_tables;
mod watch;

pub use access::{Access, Redactor};
pub use allowed::Allowed;
pub use descriptor::{Descriptor, TableKind};
pub use directory::parse_segment_name;
pub use disk_cache::DiskCacheSettings;
pub use folder_columns::FolderColumn;
pub use footer::Footer;
pub use http::build_trusting;
pub use location::{File, Location};
pub use reader::{FileReader, explain_parquet, pass_through};
pub use segment::{Part, Segment, hull};
pub use server::ServerClient;
pub use share::Share;
pub use snapshot::Snapshot;
pub use span::Span;
pub use store::Store;
pub use table::Table;
pub use vllm_tables::{VllmTables, is_of_vllm, is_of_vllm_sql};
