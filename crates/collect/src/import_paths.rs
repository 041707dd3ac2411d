//! Turns the paths that a user gives `import` into the files to read.

use std::path::{Path, PathBuf};

use finelog_model::error::{Error, Result};
use itertools::Itertools;

use super::report::{Flaw, Reporter};

pub struct InputFile {
    pub path: PathBuf,
    /// The time that the user gave after `@`.
    pub given_ms: Option<i64>,
    /// Whether the user named only its directory, and so may not have meant this file.
    pub is_found: bool,
}

/// Puts the files of each directory in its place, sorted by name.
pub fn expand(paths: &[(PathBuf, Option<i64>)], reporter: &Reporter) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for (path, given_ms) in paths {
        if !path.is_dir() {
            files.push(InputFile { path: path.clone(), given_ms: *given_ms, is_found: false });
            continue;
        }
        if given_ms.is_some() {
            let advice = "a directory takes no time: give one to each file, as FILE@TIME or in its name";
            return Err(Error::invalid(advice).within(path.display()));
        }
        let entries = visible_entries(path)
            .map_err(|cause| Error::source(format!("cannot list it: {cause}")).within(path.display()))?;
        for path in entries {
            if path.is_file() {
                files.push(InputFile { path, given_ms: None, is_found: true });
            } else {
                // A directory within may hold another replica's scrapes, and reading a pipe could wait forever.
                let advice = "skipped, since it is not a plain file: name it to import it";
                reporter.about(path.display()).warn_of(Flaw::Subdirectory, advice);
            }
        }
    }
    Ok(files)
}

fn visible_entries(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries: Vec<_> = directory.read_dir()?.try_collect()?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(|entry| entry.path()).sorted().collect())
}
