// Chooses what the SQL editor suggests at the cursor.
import { type Metric, typeAndUnit } from '../metrics';
import type { MetricSelection } from '../query';
import type { Schema } from '../resources';
import type { Completion, Suggestion } from '../suggestions';
import { quoteIdentifier, type Span, spans } from './spans';

export interface Vocabulary {
  schema?: Schema;
  metrics: Metric[];
  labels: string[];
  labelValues: (key: string) => Promise<string[]>;
  variables: string[];
  with: Record<string, MetricSelection>;
}

const KEYWORDS = (
  'SELECT,FROM,WHERE,GROUP BY,ORDER BY,HAVING,LIMIT,WITH,AS,AND,OR,NOT,IN,IS NULL,IS NOT NULL,LIKE,BETWEEN,DISTINCT,' +
  'JOIN,LEFT JOIN,ON,USING,UNION ALL,CASE,WHEN,THEN,ELSE,END,CAST,FILTER,OVER,PARTITION BY,DESC'
).split(',');

/** An unquoted `cluster` after a comma doesn't parse in this dialect, and unquoted names are lower-cased. */
function identifier(name: string): string {
  return /^[a-z_][a-z0-9_]*$/.test(name) && name !== 'cluster' ? name : quoteIdentifier(name);
}

/** The columns of a `with` table, in order. */
export function columnsOf({ instant, groupBy = [], function: fn, bounds }: MetricSelection): string[] {
  const extra = fn === 'quantile' ? ['quantile', ...(bounds ? ['bound'] : [])] : fn === 'heatmap' ? ['le'] : [];
  return [...(instant ? [] : ['time']), ...groupBy, ...extra, 'value'];
}

function metricNames(metrics: Metric[]): Suggestion[] {
  return metrics.flatMap((metric) =>
    // A histogram has no rows under its own name.
    (metric.type === 'histogram' ? ['_bucket', '_count', '_sum'] : ['']).map((suffix): Suggestion => ({
      label: metric.name + suffix,
      kind: 'Value',
      detail: typeAndUnit(metric),
      documentation: metric.description ?? undefined,
    })),
  );
}

function inCode(sql: string, before: string, vocabulary: Vocabulary): Suggestion[] {
  const { schema, variables } = vocabulary;
  const tables: Schema['tables'] = [
    ...Object.entries(vocabulary.with).map(([name, table]) => ({
      name,
      columns: columnsOf(table).map((column) => ({ name: column, type: '' })),
    })),
    ...(schema?.tables ?? []),
  ];
  const tableNames = tables.map(({ name }): Suggestion => ({
    label: name,
    kind: 'Struct',
    insertText: identifier(name),
  }));
  if (/\b(from|join)\s+$/i.test(before)) {
    return tableNames;
  }
  const mentioned = tables.filter(({ name }) => sql.includes(name));
  const columns = new Map(
    (mentioned.length > 0 ? mentioned : tables).flatMap((table) => table.columns).map((c) => [c.name, c]),
  );
  return [
    ...[...columns.values()].map(({ name, type }): Suggestion => ({
      label: name,
      kind: 'Field',
      insertText: identifier(name),
      detail: type,
    })),
    ...tableNames,
    ...(schema?.macros ?? []).map(({ name, usage, description }): Suggestion => ({
      label: name,
      kind: 'Constant',
      detail: usage,
      documentation: description,
    })),
    ...variables.map((label): Suggestion => ({ label, kind: 'Variable' })),
    ...KEYWORDS.map((label): Suggestion => ({ label, kind: 'Keyword' })),
    ...(schema?.functions ?? []).map((label): Suggestion => ({ label, kind: 'Function' })),
  ];
}

/** The columns that hold a label, and the label of each. */
const LABEL_COLUMNS = new Map([
  ...['job_id', 'replica', 'cluster', 'service'].map((label) => [label, label] as const),
  ['origin_cluster', 'cluster'],
]);

/** A column or a `json_get`, then an operator, and then any strings that come earlier in an `IN` list. */
const COMPARISON =
  /(?:(\w+)"?|attributes_json\s*,\s*'([^']*)'\s*\))\s*(?:=|!=|<>|(?:\bnot\s+)?\b(?:i?like|in\s*\((?:\s*'(?:[^']|'')*'\s*,)*))\s*$/i;

async function inString(earlier: Span[], vocabulary: Vocabulary): Promise<Suggestion[]> {
  const values = (texts: string[]) =>
    texts.map((label): Suggestion => ({ label, kind: 'Value', insertText: label.replaceAll("'", "''") }));
  const before = earlier.map(({ kind, text }) => (kind === 'comment' ? ' ' : text)).join('');
  if (/attributes_json\s*,\s*$/i.test(before)) {
    return values(vocabulary.labels);
  }
  const [, column, jsonKey] = COMPARISON.exec(before) ?? [];
  const key =
    jsonKey ?? LABEL_COLUMNS.get(column?.toLowerCase() ?? '') ?? vocabulary.labels.find((label) => label === column);
  return key === undefined ? metricNames(vocabulary.metrics) : values(await vocabulary.labelValues(key));
}

export async function complete(sql: string, offset: number, vocabulary: Vocabulary): Promise<Completion> {
  const before = sql.slice(0, offset);
  // The added letter lands inside a string only if that string is still open.
  const earlier = spans(`${before}x`);
  const current = earlier.pop();
  const word = /[$\w]*$/.exec(before)?.[0] ?? '';
  if (current?.kind === 'code') {
    return { word, suggestions: inCode(sql, before.slice(0, offset - word.length), vocabulary) };
  }
  if (current?.kind === 'string' && !current.text.includes('\n')) {
    return { word: current.text.slice(1, -1), suggestions: await inString(earlier, vocabulary) };
  }
  return { word, suggestions: [] };
}
