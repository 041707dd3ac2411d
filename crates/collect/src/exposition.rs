//! Parses one line of the Prometheus or OpenMetrics text format.
//!
//! No crate serves: `prometheus-parse` skips names with a colon, which is every one of vLLM's, and
//! `openmetrics-parser` is under the LGPL.

use std::borrow::Cow;

use finelog_vllm::log::text::excerpt;

#[derive(Debug, PartialEq)]
pub enum Entry<'a> {
    /// A blank line, a comment, help or a unit.
    Nothing,
    Type {
        family: Cow<'a, str>,
        family_type: &'a str,
    },
    Sample(SampleLine<'a>),
    /// The last line of an OpenMetrics text.
    End,
}

#[derive(Debug, PartialEq)]
pub struct SampleLine<'a> {
    pub name: Cow<'a, str>,
    /// The labels are sorted by key, and no key occurs twice.
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub value: f64,
    /// The sample's own time, in milliseconds in Prometheus's format and in seconds in OpenMetrics.
    pub timestamp: Option<f64>,
}

const TYPES: [&str; 9] =
    ["counter", "gauge", "histogram", "summary", "untyped", "unknown", "info", "stateset", "gaugehistogram"];

/// Parses one line. The error says what is wrong with it.
pub fn parse_line(line: &str) -> Result<Entry<'_>, String> {
    let mut cursor = Cursor(line.trim());
    if cursor.0.is_empty() {
        return Ok(Entry::Nothing);
    }
    if !cursor.eat('#') {
        return cursor.sample().map(Entry::Sample);
    }
    match cursor.word() {
        "EOF" if cursor.0.is_empty() => Ok(Entry::End),
        "TYPE" => {
            let family = cursor.name()?;
            match cursor.word() {
                family_type if TYPES.contains(&family_type) => Ok(Entry::Type { family, family_type }),
                other => Err(format!("{} is not a metric type", excerpt(other))),
            }
        }
        _ => Ok(Entry::Nothing),
    }
}

/// The part of a line that is not read yet. Each method that reads something also skips the blanks after it.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn sample(&mut self) -> Result<SampleLine<'a>, String> {
        let mut name = if self.0.starts_with('{') { None } else { Some(self.name()?) };
        let mut labels = Vec::new();
        if self.eat('{') {
            while !self.eat('}') {
                let key = self.name()?;
                if self.eat('=') {
                    labels.push((key, self.quoted()?));
                } else if name.is_none() {
                    // A name outside the classic alphabet is written in quotes, among the labels.
                    name = Some(key);
                } else {
                    return Err(self.expected("`=`"));
                }
                if !self.eat(',') && !self.0.starts_with('}') {
                    return Err(self.expected("`,` or `}`"));
                }
            }
        }
        let name = name.ok_or("the sample has no name")?;
        labels.sort_unstable();
        if let Some(pair) = labels.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("the label {} is given twice", excerpt(&pair[0].0)));
        }
        let value = self.number("a value")?;
        let timestamp = if self.at_end() { None } else { Some(self.number("a timestamp")?) };
        if !self.at_end() {
            return Err(self.expected("the end of the line"));
        }
        Ok(SampleLine { name, labels, value, timestamp })
    }

    /// Whether nothing is left but an exemplar.
    fn at_end(&self) -> bool {
        self.0.is_empty() || self.0.starts_with('#')
    }

    fn name(&mut self) -> Result<Cow<'a, str>, String> {
        let name = if self.0.starts_with('"') {
            self.quoted()?
        } else if self.0.starts_with(|first: char| first.is_ascii_digit()) {
            "".into()
        } else {
            let name = self.0.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':').next().unwrap_or("");
            // Without this check, `x.5` would be read as the sample `x 0.5`.
            if self.0[name.len()..].starts_with(['.', '-', '+']) {
                return Err(self.expected("a name"));
            }
            self.advance(name.len()).into()
        };
        if name.is_empty() { Err(self.expected("a name")) } else { Ok(name) }
    }

    fn quoted(&mut self) -> Result<Cow<'a, str>, String> {
        let mut rest = self.0.strip_prefix('"').ok_or_else(|| self.expected("a value in double quotes"))?;
        let mut text = Cow::Borrowed("");
        loop {
            let stop = rest.find(['"', '\\']).ok_or("a quote is never closed")?;
            text += &rest[..stop];
            let (unescaped, length) = match rest.as_bytes()[stop..] {
                [b'"', ..] => {
                    self.0 = rest[stop + 1..].trim_start();
                    return Ok(text);
                }
                [_, b'n', ..] => ("\n", 2),
                [_, b'"', ..] => ("\"", 2),
                [_, b'\\', ..] => ("\\", 2),
                // Prometheus's Python parser keeps the backslash of any other escape.
                _ => ("\\", 1),
            };
            text += unescaped;
            rest = &rest[stop + length..];
        }
    }

    fn number(&mut self, what: &str) -> Result<f64, String> {
        let before = Cursor(self.0);
        self.word().parse().map_err(|_| before.expected(what))
    }

    fn word(&mut self) -> &'a str {
        self.advance(self.0.find(char::is_whitespace).unwrap_or(self.0.len()))
    }

    fn eat(&mut self, sign: char) -> bool {
        let found = self.0.starts_with(sign);
        if found {
            self.advance(sign.len_utf8());
        }
        found
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (passed, rest) = self.0.split_at(bytes);
        self.0 = rest.trim_start();
        passed
    }

    fn expected(&self, what: &str) -> String {
        match self.0 {
            "" => format!("expected {what}, but the line ends"),
            rest => format!("expected {what}, but found {}", excerpt(rest)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn sample(line: &str) -> SampleLine<'_> {
        match parse_line(line) {
            Ok(Entry::Sample(sample)) => sample,
            other => panic!("{line}: {other:?}"),
        }
    }

    #[test]
    fn reads_each_form_of_a_sample() {
        for line in [
            r#"vllm:x{a="1",b="2"} 1500"#,
            r#"  vllm:x { b = "2" , a="1", }	+1.5e+03  "#,
            r#"{"vllm:x","a"="1",b="2"} 1500.0"#,
            r#"vllm:x{a="1",b="2"} 1500 # {trace="t"} 0.5 1700000000.5"#,
        ] {
            let labels = vec![("a".into(), "1".into()), ("b".into(), "2".into())];
            assert_eq!(sample(line), SampleLine { name: "vllm:x".into(), labels, value: 1500.0, timestamp: None });
        }
        assert_eq!(sample("x{} 1 1700000000123").timestamp, Some(1_700_000_000_123.0));
        assert_eq!(sample(r##"x{a="é \"q\" \\n\n,}#\d"} 1"##).labels[0].1, "é \"q\" \\n\n,}#\\d");
        assert!(sample("x NaN").value.is_nan());
        assert_eq!([sample("x +Inf").value, sample("x -Inf").value], [f64::INFINITY, f64::NEG_INFINITY]);
    }

    #[test]
    fn reads_comments() {
        assert_eq!(parse_line("# TYPE a:b summary"), Ok(Entry::Type { family: "a:b".into(), family_type: "summary" }));
        assert_eq!(parse_line("# EOF"), Ok(Entry::End));
        for line in ["", "#", "# HELP x \"unclosed", "# UNIT x seconds", "# TYPES vary"] {
            assert_eq!(parse_line(line), Ok(Entry::Nothing));
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (line, message) in [
            ("x", "expected a value, but the line ends"),
            ("x 1,5", "expected a value, but found `1,5`"),
            ("x.5", "expected a name, but found `x.5`"),
            ("x 1 2 3", "expected the end of the line, but found `3`"),
            ("x{a=1} 1", "expected a value in double quotes, but found `1} 1`"),
            ("x{a=\"1} 1", "a quote is never closed"),
            ("x{a=\"1\" 1", "expected `,` or `}`, but found `1`"),
            ("x{a} 1", "expected `=`, but found `} 1`"),
            ("x{a=\"1\",a=\"2\"} 1", "the label `a` is given twice"),
            ("{a=\"1\"} 1", "the sample has no name"),
            ("# TYPE x countr", "`countr` is not a metric type"),
        ] {
            assert_eq!(parse_line(line), Err(message.into()));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn reads_back_what_an_exporter_writes(
            name in "[a-z_:][a-z0-9_:]{0,8}",
            labels in prop::collection::btree_map("[a-z_]{1,4}", r#"([\\"\n{},=# n]|\PC){0,8}"#, 0..4),
            value in prop::num::f64::NORMAL | prop::num::f64::ZERO,
        ) {
            let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let pairs: Vec<_> = labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
            let line = format!("{name}{{{}}} {value:e}", pairs.join(","));
            let labels = labels.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
            prop_assert_eq!(sample(&line), SampleLine { name: name.into(), labels, value, timestamp: None });
        }

        #[test]
        fn any_line_gets_an_answer(line in r#"(# TYPE |x\{|a="|[\\"{},=# 1.\u{a0}]|\PC){0,12}"#) {
            match parse_line(&line) {
                Ok(Entry::Sample(sample)) => prop_assert!(!sample.name.is_empty()),
                Err(message) => prop_assert!(!message.contains(char::is_control)),
                Ok(_) => prop_assert!(line.trim().is_empty() || line.trim().starts_with('#')),
            }
        }
    }
}
