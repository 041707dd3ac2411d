//! The JSON of a successful call, written straight into the buffer that is sent.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use finelog_model::notice::{Notice, Severity};

pub struct Reply(Json);

impl Reply {
    pub fn new(remarks: &Remarks, write_data: impl FnOnce(&mut Json)) -> Self {
        let mut json = Json(Vec::new());
        json.raw(r#"{"status":"success","data":"#);
        write_data(&mut json);
        for (key, texts) in [(r#","warnings":"#, &remarks.warnings), (r#","infos":"#, &remarks.infos)] {
            if !texts.is_empty() {
                json.raw(key);
                json.array(texts, |json, text| json.string(text));
            }
        }
        json.raw("}");
        Self(json)
    }

    pub fn of(data: &serde_json::Value) -> Self {
        Self::new(&Remarks::default(), |json| json.raw(&data.to_string()))
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], self.0.0).into_response()
    }
}

/// The sentences that go with an answer's data.
#[derive(Default)]
pub struct Remarks {
    warnings: Vec<String>,
    infos: Vec<String>,
}

impl Remarks {
    pub fn of(notices: Vec<Notice>) -> Self {
        let mut remarks = Self::default();
        for notice in notices {
            match notice.severity() {
                Severity::Info | Severity::Empty => remarks.infos.push(notice.text),
                Severity::Warning | Severity::Partial => remarks.warnings.push(notice.text),
            }
        }
        remarks
    }

    /// Cuts `items` to `limit`. If that leaves any out, it warns in the words that Prometheus's clients look for.
    pub fn truncate<T>(&mut self, items: &mut Vec<T>, limit: usize) {
        if items.len() > limit {
            items.truncate(limit);
            self.warnings.push("results truncated due to limit".to_owned());
        }
    }
}

/// JSON text that is being written.
pub struct Json(Vec<u8>);

impl Json {
    pub fn reserve(&mut self, bytes: usize) {
        self.0.reserve(bytes);
    }

    /// Adds `text` as it is.
    #[inline]
    pub fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    pub fn string(&mut self, text: &str) {
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, text);
    }

    pub fn array<T>(&mut self, items: impl IntoIterator<Item = T>, write: impl FnMut(&mut Self, T)) {
        self.raw("[");
        self.with_commas(items, write);
        self.raw("]");
    }

    pub fn with_commas<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            write(self, item);
        }
    }
}
