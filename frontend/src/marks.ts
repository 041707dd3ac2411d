// Turns the table of a diagnosis, or of restarts or gaps, into the columns that Grafana reads as annotations.
import type { DataFrame } from '@grafana/data';

const OF_FINDINGS: Record<string, string> = {
  from: 'time',
  to: 'timeEnd',
  finding: 'title',
  evidence: 'text',
  severity: 'tags',
};

/** Leaves out findings of severity `info`, such as "healthy", which would shade the whole time range. */
export function toAnnotations(table: DataFrame): DataFrame {
  const severities: unknown[] = table.fields.find(({ name }) => name === 'severity')?.values ?? [];
  const rows = [...(table.fields[0]?.values.keys() ?? [])].filter((row) => severities[row] !== 'info');
  // Grafana renders an annotation's text as HTML, and the text quotes label values.
  const asText = (value: unknown) =>
    typeof value === 'string' ? value.replaceAll('&', '&amp;').replaceAll('<', '&lt;') : value;
  return {
    refId: table.refId,
    length: rows.length,
    fields: table.fields.flatMap(({ name, type, values }) => {
      const column = OF_FINDINGS[name] ?? Object.values(OF_FINDINGS).find((own) => own === name);
      return column ? [{ name: column, type, config: {}, values: rows.map((row) => asText(values[row])) }] : [];
    }),
  };
}
