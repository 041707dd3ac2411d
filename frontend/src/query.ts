// The query model, derived from what the backend accepts: alert rules never pass through the browser.
import type { DataQuery } from '@grafana/schema';
import type {
  QueryType,
  SavedChart,
  SavedEnvelope,
  SavedFilter,
  SavedLabelValues,
  SavedLogs,
  SavedMetric,
  SavedPromql,
  SavedSql,
  SavedSummary,
} from './saved.generated';

export { ALL, DEFAULT_LINES, MEASURES, OPERATORS, REQUEST_HISTOGRAMS } from './saved.generated';
export type {
  Aggregation,
  Basis,
  ChartName,
  MetricFunction,
  PromqlFormat,
  QueryType,
  SqlFormat,
} from './saved.generated';

/** `Saved` with some fields narrowed. It is a type error to name a field that `Saved` lacks, or to widen one. */
type Narrowed<Saved, Fields extends { [Name in keyof Fields]: Name extends keyof Saved ? Saved[Name] : never }> = Omit<
  Saved,
  keyof Fields
> &
  Fields;

/**
 * A query as Grafana hands it over, which `savedQuery.ts` turns into a `Query`. Any field can also be null.
 * All types share one flat shape, so that switching the editor's mode loses nothing.
 */
export type SavedQuery = Omit<DataQuery, keyof SavedEnvelope> &
  SavedEnvelope &
  SavedMetric &
  SavedSql &
  SavedPromql &
  SavedChart &
  SavedSummary &
  SavedLogs &
  SavedLabelValues;

/** A label filter. The operators `=|` and `!=|` take `values`, the others `value`. */
export type Filter = Narrowed<SavedFilter, { operator: string; value?: string; values?: string[] }>;

/** What the builder edits: a whole metric query, or one of a SQL query's `with` tables. */
export type MetricSelection = Narrowed<SavedMetric, { filters?: Filter[] }>;

/** What narrows an editor's lists. `match` is a PromQL selector. */
export type ListSelection = Pick<MetricSelection, 'metric' | 'filters'> & { match?: string };

/** A query that has been read: its type is decided, no field is null, and its filters have operators and hold text. */
export type Query = Narrowed<
  SavedQuery,
  {
    queryType: QueryType;
    filters?: Filter[];
    adHocFilters?: Filter[];
    with?: Record<string, MetricSelection>;
    origin?: MetricSelection;
  }
>;

export function takesList(operator: string): boolean {
  return operator === '=|' || operator === '!=|';
}

export function takesPattern(operator: string): boolean {
  return operator === '=~' || operator === '!~';
}

/** If a filter has both `value` and `values`, its operator chooses between them, as it does in the backend. */
export function valuesOf({ operator, value, values }: Filter): string[] {
  const single = value === undefined ? undefined : [value];
  return (takesList(operator) ? (values ?? single) : (single ?? values)) ?? [];
}

/** Whether the query has been filled in far enough to be worth sending. */
export function isRunnable(query: Query): boolean {
  switch (query.queryType) {
    case 'metric':
      return Boolean(query.metric);
    case 'sql':
      return Boolean(query.rawSql?.trim());
    case 'promql':
      return Boolean(query.expr?.trim());
    case 'chart':
      if (query.chart?.startsWith('goodput')) {
        return (query.firstTokenLimit ?? query.perTokenLimit) !== undefined;
      }
      return Boolean(query.chart) && (query.chart !== 'since_start' || Boolean(query.metric));
    case 'label_values':
      return Boolean(query.key);
    default:
      return true;
  }
}
