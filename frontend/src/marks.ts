// Turns a diagnosis, restarts, gaps or PromQL's series into the columns that Grafana reads as annotations.
import type { DataFrame, Field, FieldType } from '@grafana/data';

const OF_FINDINGS: Record<string, string> = {
  from: 'time',
  to: 'timeEnd',
  finding: 'title',
  evidence: 'text',
  severity: 'tags',
};

/** Grafana renders an annotation's text as HTML, and the text quotes label values. */
function asText(value: unknown): unknown {
  return typeof value === 'string' ? value.replaceAll('&', '&amp;').replaceAll('<', '&lt;') : value;
}

/** Leaves out findings of severity `info`, such as "healthy", which would shade the whole time range. */
export function toAnnotations(table: DataFrame): DataFrame {
  const severities: unknown[] = table.fields.find(({ name }) => name === 'severity')?.values ?? [];
  const rows = [...(table.fields[0]?.values.keys() ?? [])].filter((row) => severities[row] !== 'info');
  return {
    refId: table.refId,
    length: rows.length,
    fields: table.fields.flatMap(({ name, type, values }) => {
      const column = OF_FINDINGS[name] ?? Object.values(OF_FINDINGS).find((own) => own === name);
      return column ? [{ name: column, type, config: {}, values: rows.map((row) => asText(values[row])) }] : [];
    }),
  };
}

/** A mark for each stretch of adjacent steps at which a series is neither 0 nor NaN. The series' name is its text. */
export function seriesToAnnotations(series: DataFrame[]): DataFrame {
  const marks: Array<{ time: number; timeEnd: number; text: unknown }> = [];
  for (const { name, fields } of series) {
    const [times, values] = fields;
    const text = asText(values?.config.displayNameFromDS ?? name ?? values?.name);
    let last: (typeof marks)[number] | undefined;
    for (const [row, time] of (times?.values ?? []).entries()) {
      if (!values?.values[row]) {
        continue;
      }
      if (last !== undefined && time - last.timeEnd <= (times?.config.interval ?? 0)) {
        last.timeEnd = time;
      } else {
        last = { time, timeEnd: time, text };
        marks.push(last);
      }
    }
  }
  const column = (name: 'time' | 'timeEnd' | 'text', type: string): Field => ({
    name,
    type: type as FieldType,
    config: {},
    values: marks.map((mark) => mark[name]),
  });
  return {
    refId: series[0]?.refId,
    length: marks.length,
    fields: [column('time', 'time'), column('timeEnd', 'time'), column('text', 'string')],
  };
}
