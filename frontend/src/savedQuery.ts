// Reads saved queries and decides their types. People also write them by hand, in any form that the backend accepts.
import type { AnnotationQuery } from '@grafana/data';
import { VARIABLE_FUNCTIONS } from './promql/words';
import type { Filter, MetricSelection, Query, QueryType, SavedQuery } from './query';
import type { SavedFilter, SavedMetric } from './saved.generated';

/** Reads the query of a panel, of Explore or of an alert rule. */
export function readQuery(saved: SavedQuery): Query {
  const query = withoutAbsent(saved);
  const tables = query.with && Object.entries(withoutAbsent(query.with));
  return withoutAbsent({
    ...query,
    queryType: typeOf(query),
    filters: query.filters?.map(readFilter),
    adHocFilters: query.adHocFilters?.map(readFilter),
    with: tables && Object.fromEntries(tables.map(([name, table]) => [name, readTable(table)])),
    origin: query.origin && readTable(query.origin),
  });
}

/** Reads a variable's query. Grafana starts a new variable with an empty string, and sends queries without a `refId`. */
export function readVariableQuery(saved: Partial<SavedQuery> | string | null | undefined): Query {
  const query = typeof saved === 'string' ? fromText(saved) : (saved ?? {});
  return readQuery({
    ...query,
    refId: query.refId || 'variable',
    queryType: query.queryType || (hasSql(query) ? 'sql' : query.expr ? 'promql' : 'label_values'),
  });
}

/** Reads an annotation's query. One that names nothing to run is new, and starts as the Restarts preset. */
export function readAnnotationQuery(saved: Partial<SavedQuery> | null | undefined): Query {
  const refId = saved?.refId || 'Anno';
  if (!saved || !(saved.queryType || hasSql(saved) || saved.metric || saved.expr)) {
    return readQuery({ ...saved, refId, queryType: 'chart', chart: 'restarts' });
  }
  const queryType = saved.queryType || (hasSql(saved) ? 'sql' : saved.metric ? 'metric' : 'promql');
  return readQuery({ ...saved, refId, queryType });
}

/**
 * Gives an annotation's query its type. An annotation that has one comes back as the same object, because Grafana's
 * editor saves any other result and then prepares that again.
 */
export function prepareAnnotation(annotation: AnnotationQuery<SavedQuery>): AnnotationQuery<SavedQuery> {
  if (annotation.target?.queryType) {
    return annotation;
  }
  // Other SQL data sources keep an annotation's SQL beside its name, and not in `target`.
  const { rawSql, filters } = annotation as Partial<SavedQuery>;
  return { ...annotation, target: readAnnotationQuery({ rawSql, filters, ...annotation.target }) };
}

/** This is the backend's rule. Both are tested on the examples in tests/saved/query-types.json. */
function typeOf({ queryType, rawSql, metric, expr }: SavedQuery): QueryType {
  if (queryType || metric !== undefined) {
    return queryType || 'metric';
  }
  return rawSql !== undefined ? 'sql' : expr !== undefined ? 'promql' : 'metric';
}

function fromText(text: string): Partial<SavedQuery> {
  if (Object.keys(VARIABLE_FUNCTIONS).includes(/^\s*(\w+)\s*\(/.exec(text)?.[1] ?? '')) {
    return { expr: text };
  }
  return hasSql({ rawSql: text }) ? { format: 'table', rawSql: text } : {};
}

function hasSql({ rawSql }: Partial<SavedQuery>): boolean {
  return Boolean(rawSql?.trim());
}

function readTable(saved: SavedMetric): MetricSelection {
  return withoutAbsent({ ...saved, filters: saved.filters?.map(readFilter) });
}

/** YAML provisioning turns an unquoted value such as `0` into a number. */
function readFilter(saved: SavedFilter): Filter {
  const { key, operator = '=', value, values } = withoutAbsent(saved);
  return withoutAbsent({ key, operator, value: value?.toString(), values: values?.map(String) });
}

/** A field that is null means the same as one that is left out. */
function withoutAbsent<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null && value !== undefined)) as T;
}
