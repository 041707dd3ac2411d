//! Lays a summary out as a table: a row for each serve, or in a comparison a row for each measure.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{Field, Schema};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::time::SCRAPE_SPREAD_MS;
use finelog_model::unit::{Unit, described};
use itertools::Itertools;

use super::Summary;
use super::measure::{Figure, Recipe};
use super::presence::Presence;

#[derive(Default)]
struct Columns(Vec<(Field, ArrayRef)>);

impl Columns {
    fn add(&mut self, name: &str, unit: Option<Unit>, title: Option<&str>, values: ArrayRef) {
        self.0.push((described(Field::new(name, values.data_type().clone(), true), unit, title), values));
    }

    fn text(&mut self, name: &str, title: Option<&str>, values: impl Iterator<Item = Option<String>>) {
        self.add(name, None, title, Arc::new(values.collect::<StringArray>()));
    }

    fn numbers(
        &mut self,
        name: &str,
        unit: Option<Unit>,
        title: Option<&str>,
        values: impl Iterator<Item = Option<f64>>,
    ) {
        self.add(name, unit, title, Arc::new(values.collect::<Float64Array>()));
    }

    /// The columns `<name>_lower` and `<name>_upper`.
    fn bounds<'a>(
        &mut self,
        name: &str,
        unit: Option<Unit>,
        figures: impl Iterator<Item = Option<&'a Figure>> + Clone,
    ) {
        self.numbers(&format!("{name}_lower"), unit, None, figures.clone().map(|figure| figure?.bounds?.lower));
        self.numbers(&format!("{name}_upper"), unit, None, figures.map(|figure| figure?.bounds?.upper));
    }
}

impl Summary {
    pub fn into_answer(self) -> Result<Answer> {
        let Columns(columns) = if self.is_comparison { self.by_measure() } else { self.by_serve() };
        let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let table = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        Ok(Answer { notices: self.notices, sql: self.sql, ..Answer::new(Body::Table(table)) })
    }

    fn by_serve(&self) -> Columns {
        let mut columns = Columns::default();
        let presences = || self.serves.iter().map(|serve| serve.presence.as_ref());
        for (nth, key) in self.keys.iter().enumerate() {
            columns.text(key, None, self.serves.iter().map(|serve| serve.labels.get(nth).cloned()));
        }
        columns.text("models", Some("Model"), presences().map(|presence| Some(presence?.models.iter().join(", "))));
        for (nth, measure) in self.measures.iter().enumerate() {
            let (name, unit) = (measure.name, Some(measure.unit));
            let figures = self.serves.iter().map(|serve| serve.figures[nth].as_ref());
            columns.numbers(name, unit, Some(measure.title), figures.clone().map(|figure| Some(figure?.value)));
            match measure.recipe {
                Recipe::Quantile(..) => {
                    columns.bounds(name, unit, figures.clone());
                    columns.text(
                        &format!("{name}_text"),
                        Some(measure.title),
                        figures.map(|figure| Some(measure.write(figure?))),
                    );
                }
                Recipe::PrefillSpeed | Recipe::DecodeSpeed => {
                    columns.text(
                        &format!("{name}_source"),
                        None,
                        figures.map(|figure| figure?.source.map(String::from)),
                    );
                }
                _ => {}
            }
        }
        let times = |time: fn(&Presence) -> i64| presences().map(move |presence| presence.map(time));
        columns.add(
            "first_seen",
            None,
            Some("First seen"),
            Arc::new(times(|seen| seen.first).collect::<TimestampMillisecondArray>()),
        );
        columns.add(
            "last_seen",
            None,
            Some("Last seen"),
            Arc::new(times(|seen| seen.last).collect::<TimestampMillisecondArray>()),
        );
        // A range that holds all of the serve's scrapes. It is text, so that a link gets every digit.
        columns.text("from_ms", None, times(|seen| seen.first - SCRAPE_SPREAD_MS).map(|time| Some(time?.to_string())));
        columns.text("to_ms", None, times(|seen| seen.last + SCRAPE_SPREAD_MS + 1).map(|time| Some(time?.to_string())));
        columns
    }

    fn by_measure(&self) -> Columns {
        let figure = |side: usize, nth: usize| self.serves.get(side)?.figures[nth].as_ref();
        let rows = (0..self.measures.len()).filter(|nth| figure(0, *nth).or(figure(1, *nth)).is_some()).collect_vec();
        let measures = || rows.iter().map(|nth| self.measures[*nth]);
        let mut columns = Columns::default();
        columns.text("measure", None, measures().map(|measure| Some(measure.name.to_owned())));
        columns.text("title", Some("Measure"), measures().map(|measure| Some(measure.title.to_owned())));
        columns.text("unit", None, measures().map(|measure| Some(measure.unit.name())));
        for (side, role) in ["serve", "baseline"].into_iter().enumerate() {
            let figures = rows.iter().map(|nth| figure(side, *nth));
            let title =
                self.serves.get(side).and_then(|serve| serve.labels.first()).map_or("No baseline", String::as_str);
            columns.numbers(role, None, None, figures.clone().map(|figure| Some(figure?.value)));
            columns.bounds(role, None, figures.clone());
            let texts = figures.zip(measures()).map(|(figure, measure)| Some(measure.write(figure?)));
            columns.text(&format!("{role}_text"), Some(title), texts);
        }
        let changes = rows.iter().map(|nth| figure(0, *nth)?.change_from(figure(1, *nth)?));
        columns.numbers("change", Some(Unit::Ratio), Some("Change"), changes);
        columns
    }
}
