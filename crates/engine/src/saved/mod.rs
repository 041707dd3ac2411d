//! The only code that reads what users have saved: queries, their filters, and a data source's settings.
//!
//! Every field here is a promise to saved dashboards, alert rules and provisioning files. A field may be added, but
//! none may be removed or change its meaning. The frontend's types are generated from these, by a test.

mod filter;
mod query;
mod settings;
#[cfg(test)]
mod tests;
mod unused;

pub use filter::{SavedFilter, read_filters};
pub use query::{parse_query, read_query};
pub use settings::read_settings;
