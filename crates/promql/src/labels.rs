//! The labels of one series.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

/// The label that holds a series' metric name.
pub const NAME: &str = "__name__";

/// Sorted by key, with no key twice and no empty value. A clone shares the texts.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Vec<(Arc<str>, Arc<str>)>);

impl Labels {
    /// Of two values for one key, the first that is not empty counts.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect_vec();
        pairs.sort_by_key(|(key, _)| *key);
        pairs.dedup_by_key(|(key, _)| *key);
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// A label's value, or the empty string.
    pub fn get(&self, key: &str) -> &str {
        self.position(key).map_or("", |position| &self.0[position].1)
    }

    /// An empty value removes the label.
    pub fn set(&mut self, key: &str, value: &str) {
        match (self.position(key), value) {
            (Ok(position), "") => drop(self.0.remove(position)),
            (Ok(position), _) => self.0[position].1 = value.into(),
            (Err(_), "") => {}
            (Err(position), _) => self.0.insert(position, (key.into(), value.into())),
        }
    }

    pub(crate) fn keeping(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, _)| keep(key)).cloned().collect())
    }

    pub(crate) fn without_name(&self) -> Self {
        self.keeping(|key| key != NAME)
    }

    /// Its memory, if no text were shared.
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| (**own).cmp(key))
    }
}

/// As a selector would write them: `{job="a", le="0.5"}`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.iter().format_with(", ", |(key, value), f| f(&format_args!("{key}={value:?}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_wins_and_an_empty_one_is_no_label() {
        let mut labels = Labels::new([("job", ""), ("b", "1"), ("job", "x"), ("b", "2"), ("a", "\"")]);
        assert_eq!(labels.to_string(), r#"{a="\"", b="1", job="x"}"#);
        labels.set("b", "");
        labels.set("c", "3");
        assert_eq!(labels.to_string(), r#"{a="\"", c="3", job="x"}"#);
    }
}
