//! Builds a plan's SQL as a chain of named stages, formatted for reading.

use finelog_model::label_sql::{self, Columns, DELTAS_VIEW, REQUESTS_VIEW};
use finelog_model::labels::Filter;
use finelog_model::quote::{identifier, integer, literal, one_of};
use finelog_model::series::Series;
use finelog_model::time::{SCRAPE_SPREAD_MS, Step};
use finelog_vllm::requests::{ERROR_KEY, OBSERVER};
use itertools::Itertools;

use crate::bare_lines::column_name;
use crate::plan::{Operation, Plan, Statistic, selects_processes};
use crate::request_rows::{Choice, RequestRows};

/// What the SQL is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It gives exactly the answer.
    Reading,
    /// It gives the answer, and the columns that its notices come from.
    Running,
    /// It gives the answer, and has macros so that it follows a dashboard's range and step.
    /// It leaves the filters to the SQL query's own, where variables stay live.
    Editing { panel_step: Step },
}

/// The columns that tell apart the series of one name.
pub const SERIES: &str = "origin_cluster, service, resource_attributes_json, attributes_json";

const HIDDEN_PROCESSES: &str = "\
-- A SQL query's filters also hide the processes that came before and after the selected ones.
-- So where a selected process begins or ends, this SQL can differ from the metric query.\n";

/// A chain of CTEs. The last has `step_ms` unless the plan is instant, the labels, and `value`.
pub struct Writer<'a> {
    pub plan: &'a Plan,
    prefix: &'a str,
    filters: &'a [Filter],
    stages: Vec<String>,
    /// The name of the last stage.
    pub last: String,
    /// A column for each group key.
    groups: Vec<String>,
    /// The range and the step, as numbers or as macros.
    pub from: String,
    pub to: String,
    pub step: Option<String>,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, purpose: Purpose, prefix: &'a str) -> Self {
        let group = |(index, key): (usize, &String)| {
            let is_word = key.chars().all(|letter| matches!(letter, 'a'..='z' | '_'));
            if is_word { format!("by_{key}") } else { format!("by_{}", index + 1) }
        };
        let (from, to) = match purpose {
            Purpose::Editing { .. } => ("$__timeFrom".into(), "$__timeTo".into()),
            _ => (integer(plan.range.from()), integer(plan.range.to())),
        };
        let step = plan.step.map(|step| match purpose {
            Purpose::Editing { panel_step } if panel_step == step => "$__interval_ms".into(),
            Purpose::Editing { .. } => format!("GREATEST($__interval_ms, {})", step.ms()),
            _ => step.ms().to_string(),
        });
        let groups = plan.group_by.iter().enumerate().map(group).collect();
        let filters = if matches!(purpose, Purpose::Editing { .. }) { &[][..] } else { &plan.filters };
        Self { plan, prefix, filters, stages: Vec::new(), last: String::new(), groups, from, to, step }
    }

    pub fn stage(&mut self, name: &str, purpose: &str, select: String) {
        self.last = format!("{}{name}", self.prefix);
        let comment = if purpose.is_empty() { String::new() } else { format!("  -- {purpose}\n") };
        let select = select.lines().filter(|line| !line.trim().is_empty()).join("\n");
        self.stages.push(format!("{} AS (\n{comment}  {select}\n)", self.last));
    }

    /// The first stage: the plan's rows, with their groups and `columns`.
    pub fn samples(&mut self, bounds: &str, columns: &[&str], condition: Option<&str>) {
        let (names, types) = self.plan.rows();
        let mut conditions =
            vec![one_of("name", names), one_of("sample_type", types.iter().map(|sample_type| sample_type.name()))];
        conditions.extend(label_sql::conditions(self.filters_of_engines(), Columns::View));
        conditions.extend(condition.map(String::from));
        let groups = self.plan.group_by.iter().zip(&self.groups);
        let groups = groups.map(|(key, column)| format!("{} AS {column}", label_sql::value(key, Columns::View)));
        let columns =
            groups.chain(columns.iter().filter(|column| !column.is_empty()).map(ToString::to_string)).join(",\n    ");
        let select =
            format!("SELECT {columns}\n  FROM {DELTAS_VIEW}({bounds})\n  WHERE {}", conditions.join("\n    AND "));
        self.verbatim_stage("samples", &select);
    }

    /// The first stage: the value of each request that succeeded, as `observed`, with its groups.
    pub fn requests(&mut self, RequestRows { quantity, choice, .. }: &RequestRows) {
        let mut conditions = vec![format!("{ERROR_KEY} IS NULL"), format!("{} IS NOT NULL", quantity.sql())];
        let groups = match choice {
            Choice::OfObserver(observer) => {
                conditions.push(format!("COALESCE({OBSERVER}, '') = {}", literal(observer)));
                conditions.extend(label_sql::conditions(self.filters, Columns::View));
                self.plan.group_by.iter().map(|key| label_sql::value(key, Columns::View)).collect_vec()
            }
            Choice::Listed(sources) => {
                let is = |series: &Series| {
                    let [cluster, resource, attributes] =
                        [&series.cluster, &series.resource_json, &series.attributes_json].map(|text| literal(text));
                    format!(
                        "origin_cluster = {cluster} AND resource_attributes_json = {resource} AND attributes_json = {attributes}"
                    )
                };
                let each = sources.iter().map(|(series, _)| is(series)).unique();
                conditions.push(format!("({})", each.pad_using(1, |_| "FALSE".into()).join("\n      OR ")));
                let group = |nth: usize| {
                    let cases = sources
                        .iter()
                        .map(|(series, group)| format!("WHEN {} THEN {}", is(series), literal(&group[nth])));
                    format!(
                        "CASE {} END",
                        cases.unique().pad_using(1, |_| "WHEN FALSE THEN ''".into()).join("\n      ")
                    )
                };
                (0..self.groups.len()).map(group).collect()
            }
        };
        let groups = groups.iter().zip(&self.groups).map(|(value, column)| format!("{value} AS {column}"));
        let columns = groups.chain([self.step_of("timestamp_ms"), format!("{} AS observed", quantity.sql())]);
        let select = format!(
            "SELECT {}\n  FROM {REQUESTS_VIEW}({}, {})\n  WHERE {}",
            columns.filter(|column| !column.is_empty()).join(",\n    "),
            self.from,
            self.to,
            conditions.join("\n    AND ")
        );
        self.verbatim_stage("samples", &select);
    }

    /// Adds a stage without tidying its lines, since a label's value may hold blank ones.
    pub fn verbatim_stage(&mut self, name: &str, select: &str) {
        self.last = format!("{}{name}", self.prefix);
        self.stages.push(format!("{} AS (\n  {select}\n)", self.last));
    }

    fn is_applied_later(&self, filter: &Filter) -> bool {
        self.plan.compares_processes() && selects_processes(filter)
    }

    /// The filters that can be applied as the samples are read.
    pub fn filters_of_engines(&self) -> impl Iterator<Item = &Filter> {
        self.filters.iter().filter(|filter| !self.is_applied_later(filter))
    }

    /// The condition of the other filters, if there are any. It must wait until an engine's processes have been compared.
    pub fn selects_processes(&self) -> Option<String> {
        let conditions =
            label_sql::conditions(self.filters.iter().filter(|filter| self.is_applied_later(filter)), Columns::View);
        (!conditions.is_empty()).then(|| conditions.join(" AND "))
    }

    /// The view's arguments for the samples in the range.
    pub fn in_range(&self) -> String {
        format!("{}, {}, {}", self.from, self.to, self.plan.lookback_ms)
    }

    /// The view's arguments for the lookback's samples too, and for the rest of a last scrape that is to be aligned.
    pub fn with_lookback(&self) -> String {
        let rest = if self.plan.aligns_scrapes() { format!(" + {SCRAPE_SPREAD_MS}") } else { String::new() };
        format!("{} - {}, {}{rest}, 0", self.from, self.plan.lookback_ms, self.to)
    }

    /// The column `step_ms` for `time`, or nothing if the plan is instant.
    pub fn step_of(&self, time: &str) -> String {
        self.step.as_ref().map_or_else(String::new, |step| format!("{time} - {time} % {step} AS step_ms"))
    }

    fn keys<'b>(&'b self, stepped: bool, extra: &'b [&'b str]) -> impl Iterator<Item = &'b str> {
        let step = (stepped && self.step.is_some()).then_some("step_ms");
        self.groups.iter().map(String::as_str).chain(step).chain(extra.iter().copied())
    }

    /// The groups' columns, each with a comma after it.
    pub fn by(&self) -> String {
        self.keys(false, &[]).map(|key| format!("{key}, ")).collect()
    }

    /// The groups' columns and the step's, each with a comma after it.
    pub fn by_step(&self) -> String {
        self.keys(true, &[]).map(|key| format!("{key}, ")).collect()
    }

    pub fn clause(&self, clause: &str, stepped: bool, extra: &[&str]) -> String {
        let keys = self.keys(stepped, extra).join(", ");
        if keys.is_empty() { keys } else { format!("{clause} {keys}") }
    }

    pub fn group_by_step(&self, extra: &[&str]) -> String {
        self.clause("GROUP BY", true, extra)
    }

    /// `OVER (...)` for each group, each step if `stepped`, and `extra`.
    pub fn over(&self, stepped: bool, extra: &[&str], order: &str) -> String {
        let order = if order.is_empty() { String::new() } else { format!("ORDER BY {order}") };
        format!("OVER ({})", format!("{} {order}", self.clause("PARTITION BY", stepped, extra)).trim())
    }

    /// If the plan is cumulative, turns `sums` into running totals for every later step.
    pub fn accumulate(&mut self, keys: &[&str], sums: &[&str]) {
        let Some(step) = self.step.clone().filter(|_| self.plan.cumulative) else { return };
        let (over, columns) =
            (self.over(false, keys, "step_ms"), self.keys(false, keys).map(|key| format!("{key}, ")).join(""));
        let totals = sums.iter().map(|sum| format!("SUM({sum}) {over} AS total_{sum}")).join(",\n    ");
        self.stage(
            "running",
            "",
            format!(
                "SELECT {columns}step_ms AS first_ms, COALESCE(LEAD(step_ms) {over}, {}) AS next_ms,\n    {totals}\n  FROM {}",
                self.to, self.last
            ),
        );
        let totals = sums.iter().map(|sum| format!("total_{sum} AS {sum}")).join(", ");
        let select = format!(
            "SELECT {columns}unnest(range(first_ms, next_ms, {step})) AS step_ms, {totals}\n  FROM {}",
            self.last
        );
        self.stage("accumulated", "A total stands until the next step that adds to it.", select);
    }

    /// Repeats each span from `start_ms` to `end_ms` for every step that it touches within the range.
    ///
    /// Returns the expressions for the time it spends in that step, and for the step's width in the range.
    pub fn cut_into_steps(&mut self, column: &str) -> (String, String) {
        let (from, to) = (self.from.clone(), self.to.clone());
        let select = format!(
            "SELECT {}{column}, GREATEST(start_ms, {from}) AS from_ms, LEAST(end_ms, {to}) AS to_ms\n  FROM {}\n  WHERE end_ms > {from} AND start_ms < {to}",
            self.by(),
            self.last
        );
        self.stage("clipped", "", select);
        let Some(step) = self.step.clone() else { return ("(to_ms - from_ms)".into(), format!("({to} - {from})")) };
        let select = format!(
            "SELECT *, unnest(range(from_ms - from_ms % {step}, to_ms, {step})) AS step_ms\n  FROM {}",
            self.last
        );
        self.stage("pieces", "A row for each step that a span touches.", select);
        let width = |start: &str, end: &str| format!("(LEAST({end}, step_ms + {step}) - GREATEST({start}, step_ms))");
        (width("from_ms", "to_ms"), width(&from, &to))
    }

    pub fn finish(self, purpose: Purpose) -> String {
        let time = self.step.iter().map(|_| "step_ms AS \"time\"".to_owned());
        let groups = self
            .groups
            .iter()
            .zip(&self.plan.group_by)
            .map(|(column, key)| format!("{column} AS {}", identifier(&column_name(key))));
        let own = self
            .plan
            .own_labels()
            .iter()
            .map(|&key| if key == "le" { "le_label AS le".into() } else { key.to_owned() });
        let mut columns = time.chain(groups).chain(own).collect_vec();
        let order =
            if columns.is_empty() { String::new() } else { format!("\nORDER BY {}", (1..=columns.len()).join(", ")) };
        columns.push("value".into());
        if purpose == Purpose::Running
            && matches!(&self.plan.operation, Operation::Snapshots(statistic) if *statistic != Statistic::Mean)
        {
            columns.push("is_mixed AS __mixed, lower_bound AS __lower, upper_bound AS __upper".into());
        }
        let hides_processes = self.plan.compares_processes() && self.plan.filters.iter().any(selects_processes);
        let comment = if hides_processes && matches!(purpose, Purpose::Editing { .. }) { HIDDEN_PROCESSES } else { "" };
        format!(
            "{comment}WITH {}\nSELECT {}\nFROM {}\nWHERE value IS NOT NULL{order}",
            self.stages.join(",\n"),
            columns.join(", "),
            self.last
        )
    }
}
