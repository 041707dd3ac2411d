//! The labels in a series' two JSON columns. A hub has many series, so all the labels of one share two allocations.

use std::ops::Range;

use serde_json::Value;

/// The keys that `json_get` finds, with what it returns for them.
#[derive(Debug)]
pub struct JsonLabels {
    /// Each key and then its value.
    text: Box<str>,
    /// For each label, where its key ends and where its value does.
    ends: Box<[(u32, u32)]>,
    /// The resource's labels come first, so that they win over attributes with the same key.
    of_resource: usize,
}

impl JsonLabels {
    pub fn new(resource_json: &str, attributes_json: &str) -> Self {
        let (mut text, mut ends) = (String::with_capacity(resource_json.len() + attributes_json.len()), Vec::new());
        let [of_resource, _] = [resource_json, attributes_json].map(|json| {
            let Ok(Value::Object(members)) = serde_json::from_str(json) else { return ends.len() };
            for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                text.push_str(&key);
                let key_end = text.len() as u32;
                match value {
                    Value::String(own) => text.push_str(&own),
                    other => text.push_str(&other.to_string()),
                }
                ends.push((key_end, text.len() as u32));
            }
            ends.len()
        });
        Self { text: text.into(), ends: ends.into(), of_resource }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.places().map(|(key, value)| (&self.text[key], &self.text[value]))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.find(0, key)
    }

    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.find(self.of_resource, key)
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ends)
    }

    fn find(&self, skipped: usize, key: &str) -> Option<&str> {
        let is_key = |place: &Range<usize>| place.len() == key.len() && &self.text[place.clone()] == key;
        self.places().skip(skipped).find(|(own, _)| is_key(own)).map(|(_, value)| &self.text[value])
    }

    fn places(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.ends.iter().scan(0, |start, &(key_end, end)| {
            let (key_end, end) = (key_end as usize, end as usize);
            Some((std::mem::replace(start, end)..key_end, key_end..end))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resource_wins_and_other_values_read_as_their_json() {
        let labels = JsonLabels::new(r#"{"é":"\u0041","gone":null,"":""}"#, r#"{"é":2,"list":[true]}"#);
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("é", "A"), ("", ""), ("é", "2"), ("list", "[true]")]);
        assert_eq!([labels.get("é"), labels.attribute("é"), labels.get("gone")], [Some("A"), Some("2"), None]);
        assert_eq!(JsonLabels::new("[", r#"{"a":"b"}"#).attribute("a"), Some("b"));
    }
}
