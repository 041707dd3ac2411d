//! Which files make up each table of a store now, and the client of a Finelog server.
//!
//! A [`Store`] lasts as long as its data source, and remembers what it has learnt about files. Each request takes a
//! [`Snapshot`] of it, and gets [`Table`]s from that.

mod access;
mod allowed;
mod bucket;
mod catalog;
mod cloud;
mod descriptor;
mod directory;
mod disk;
mod footer;
mod http;
mod layout;
mod location;
mod reader;
mod resident;
pub mod schema;
mod segment;
mod server;
mod snapshot;
mod store;
mod table;

pub use access::{Access, Redactor};
pub use allowed::Allowed;
pub use descriptor::{Descriptor, TableKind};
pub use directory::parse_segment_name;
pub use footer::Footer;
pub use http::build_trusting;
pub use location::{File, Location};
pub use reader::{FileReader, explain_parquet};
pub use segment::{Part, Segment};
pub use server::ServerClient;
pub use snapshot::Snapshot;
pub use store::Store;
pub use table::Table;
