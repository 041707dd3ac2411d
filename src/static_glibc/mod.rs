//! What glibc needs when it is linked statically.
//!
//! This belongs to the binary and not to the library, because `make` gives that flag to the binary alone.

mod entropy;
pub mod resolver;
