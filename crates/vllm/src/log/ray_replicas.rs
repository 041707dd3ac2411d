//! Learns from a log which Ray Serve replica each actor is.
//!
//! A step's line names only the actor's process, while the metrics name only its replica. Serve's own lines have both.
//!
//! ```text
//! (ServeReplica:llm:LLMServer:tiny pid=29891) INFO 2026-12-25 15:15:45,129 llm_LLMServer:tiny on61lzf4 -- Started
//!                                  └ actor ┘                                                  └replica┘
//! ```

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::iteration::Engine;
use super::text::{pattern, without_colour};

pub const MARK: &str = "(ServeReplica:";

/// Matches a line without colours that names its replica. Its three groups are the actor, and the id in either form.
pub const NAMING: &str = concat!(
    r"(?<actor>\(ServeReplica:[^()]*\)) +",
    r"(?:[A-Z]+ [0-9-]{10} [0-9:,.]+ \S+ (?<text>[a-z0-9]{8}) (?:\S+ )?-- ",
    r#"|\{.*"replica": ?"(?<json>[a-z0-9]{8})")"#
);

/// The actor and the replica id that a line names.
pub fn naming(line: &str) -> Option<(String, String)> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(NAMING));
    let line = without_colour(Some(line).filter(|line| line.contains(MARK))?);
    let parts = PARTS.captures(&line)?;
    let id = parts.name("text").or_else(|| parts.name("json"))?.as_str();
    Some((Engine::named_in(parts.name("actor")?.as_str()).ray_actor?, id.to_owned()))
}

/// The replica id of each actor, by the name that `Engine::ray_actor` gives it.
#[derive(Debug, Clone, Default)]
pub struct RayReplicas(HashMap<String, String>);

impl RayReplicas {
    /// Reads a line. Returns its actor if that was another replica until now, as when a container starts again.
    pub fn read(&mut self, line: &str) -> Option<String> {
        let (actor, id) = naming(line)?;
        let previous = self.0.insert(actor.clone(), id.clone())?;
        (previous != id).then_some(actor)
    }

    pub fn id_of(&self, actor: &str) -> Option<&str> {
        self.0.get(actor).map(String::as_str)
    }

    /// Takes over the replicas that this log does not name, where the other logs agree on them.
    pub fn fill_from(&mut self, others: &[Self]) {
        for (actor, ids) in others.iter().flat_map(|other| &other.0).into_group_map() {
            if let Ok(id) = ids.into_iter().all_equal_value() {
                self.0.entry(actor.clone()).or_insert_with(|| id.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replicas_own_line_names_it() {
        let time = "INFO 2026-12-25 15:15:45,129";
        for (line, id) in [
            (format!("\x1b[36m(ServeReplica:a:B pid=7)\x1b[0m {time} a_B on61lzf4 -- Started"), Some("on61lzf4")),
            (format!("(ServeReplica:a:B pid=7) {time} a_B on61lzf4 bench-28 -- CALL completions OK"), Some("on61lzf4")),
            (r#"(ServeReplica:a:B pid=7) {"levelname": "INFO", "replica": "on61lzf4"}"#.into(), Some("on61lzf4")),
            (format!("(ServeController pid=7) {time} controller 12345678 -- Adding 1 replica"), None),
            ("(ServeReplica:a:B pid=7) INFO 12-25 15:14:40 [model.py:684] resolved -- a".into(), None),
        ] {
            let mut replicas = RayReplicas::default();
            replicas.read(&line);
            assert_eq!(replicas.id_of("pid7"), id, "{line}");
        }
    }
}
