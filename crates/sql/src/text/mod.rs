//! All that is done to SQL before it is planned: macros, checks, and the expansion of views.

mod expand;
mod hints;
mod macros;
mod positions;
mod size_limits;
mod statement;
mod tokens;

pub use expand::{Expansion, Views};
pub use macros::{MACROS, Macros};
pub use statement::{Statement, parse_one};
