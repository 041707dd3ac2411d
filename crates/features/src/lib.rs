//! Holds no code. Every crate's tests depend on it, and it asks for each feature of a third-party crate that the
//! workspace uses. So `cargo test -p NAME` resolves the same features as the whole workspace, and reuses its builds.
