// Puts dashboard variables into a query so that their values stay data, whatever characters they hold.
import { toThreshold } from './metrics';
import { interpolatePromql } from './promql/interpolation';
import { ALL, type Filter, type MetricSelection, type Query, takesList, takesPattern, valuesOf } from './query';
import { escapeInPattern, mapReferences, REFERENCE, type Replace, resolve } from './references';
import type { NumberOrText } from './saved.generated';
import { quoteIdentifier, quoteLiteral, type Span, spans } from './sql/spans';

/** Grafana would expand these, but alert rules can't, so both leave them to the backend. */
const INTERVAL = /^\$\{?(__interval(?:_ms)?)\}?$/;

/** These formats escape with backslashes, which this dialect reads as ordinary characters. */
const QUOTING_FORMAT = /:(sqlstring|singlequote|doublequote)\}$/;

/** One text for each combination of the values of the variables in `text`. */
function expand(text: string, replace: Replace): string[] {
  return text.split(REFERENCE).reduce(
    (texts, part, index) => {
      const endings = index % 2 === 0 ? [part] : resolve(part, replace).values;
      return texts.flatMap((start) => endings.map((ending) => start + ending));
    },
    [''],
  );
}

function interpolateText(text: string | undefined, replace: Replace): string | undefined {
  return text && mapReferences(text, (reference) => resolve(reference, replace).values.join(', '));
}

/** The regex that matches what `value` equals. Its variables stay variables. */
export function toPattern(value: string): string {
  return value
    .split(REFERENCE)
    .map((part, index) => (index % 2 === 0 ? escapeInPattern(part) : part))
    .join('');
}

function interpolatePattern(pattern: string, replace: Replace): string {
  return mapReferences(pattern, (reference) => {
    const { values, verbatim } = resolve(reference, replace);
    if (verbatim) {
      return values[0] === ALL ? '.*' : values.join('');
    }
    return `(?:${values.map(escapeInPattern).join('|')})`;
  });
}

function interpolateFilter(filter: Filter, replace: Replace): Filter {
  const key = interpolateText(filter.key, replace) ?? '';
  const { operator } = filter;
  if (takesPattern(operator)) {
    return { key, operator, value: interpolatePattern(filter.value ?? '', replace) };
  }
  if (!takesList(operator) && operator !== '=' && operator !== '!=') {
    return { key, operator, value: interpolateText(valuesOf(filter).join(', ') || undefined, replace) };
  }
  const values = valuesOf(filter).flatMap((value) => expand(value, replace));
  const negated = operator.startsWith('!');
  if (negated && values.includes(ALL)) {
    return { key, operator: '!~', value: '.*' };
  }
  if (values.length === 1 && !takesList(operator)) {
    return { key, operator, value: values[0] };
  }
  return { key, operator: negated ? '!=|' : '=|', values };
}

/** Text that isn't a number goes on as it is, for the backend to refuse. */
function interpolateThreshold(threshold: NumberOrText | undefined, replace: Replace): NumberOrText | undefined {
  return typeof threshold === 'string' ? toThreshold(interpolateText(threshold, replace) ?? '') : threshold;
}

function interpolateCode(reference: string, replace: Replace): string {
  const format = QUOTING_FORMAT.exec(reference)?.[1];
  const { values, multi, verbatim } = resolve(reference.replace(QUOTING_FORMAT, '}'), replace);
  const [first = ''] = values;
  if (verbatim) {
    return first;
  }
  if (!multi && !format && /^-?(0|[1-9]\d*)(\.\d+)?$/.test(first)) {
    // After a minus sign, a bare negative number would start a comment.
    return first.startsWith('-') ? `(${first})` : first;
  }
  const quote = format === 'doublequote' ? quoteIdentifier : quoteLiteral;
  return (values.length > 0 ? values : ['']).map(quote).join(', ');
}

function interpolateQuoted({ kind, text }: Span, replace: Replace): string {
  const quote = kind === 'string' ? quoteLiteral : quoteIdentifier;
  return mapReferences(text, (reference) => {
    if (INTERVAL.test(reference)) {
      return reference;
    }
    // `IN ('$job')` means a list; anywhere else in a string, the values are part of one text.
    const separator = text === quote(reference) ? `${text.charAt(0)}, ${text.charAt(0)}` : ', ';
    const { values } = resolve(reference, replace);
    return values.map((value) => (value === reference ? value : quote(value).slice(1, -1))).join(separator);
  });
}

export function interpolateSql(sql: string, replace: Replace): string {
  const interpolateSpan = (span: Span): string => {
    switch (span.kind) {
      case 'code':
        return mapReferences(span.text, (reference) => {
          const macro = INTERVAL.exec(reference)?.[1];
          return macro ? `$${macro}` : interpolateCode(reference, replace);
        });
      case 'string':
      case 'identifier':
        return interpolateQuoted(span, replace);
      default:
        return span.text;
    }
  };
  return spans(sql).map(interpolateSpan).join('');
}

function interpolateSelection<T extends MetricSelection>(selection: T, replace: Replace): T {
  return {
    ...selection,
    metric: interpolateText(selection.metric, replace),
    legend: interpolateText(selection.legend, replace),
    threshold: interpolateThreshold(selection.threshold, replace),
    filters: selection.filters?.map((filter) => interpolateFilter(filter, replace)),
    groupBy: selection.groupBy?.flatMap((key) => expand(key, replace)).filter((key) => key !== ''),
  };
}

/** An ad hoc filter without the fields that only Grafana's own controls need. */
export function fromAdHocFilter({ key, operator, value, values }: Filter): Filter {
  return takesList(operator)
    ? { key, operator, values: valuesOf({ key, operator, value, values }) }
    : { key, operator, value };
}

/** The query as the backend gets it. Ad hoc filters are chosen from the data, so they hold no variables. */
export function interpolateQuery(query: Query, replace: Replace, adHocFilters: Filter[] = []): Query {
  const allAdHocFilters = [...(query.adHocFilters ?? []), ...adHocFilters.map(fromAdHocFilter)];
  return {
    ...interpolateSelection(query, replace),
    key: interpolateText(query.key, replace),
    table: interpolateText(query.table, replace),
    search: interpolateText(query.search?.toString(), replace),
    regex: query.regex === undefined ? undefined : interpolatePattern(String(query.regex), replace),
    limit: interpolateThreshold(query.limit, replace),
    baseline: interpolateText(query.baseline?.toString(), replace),
    firstTokenLimit: interpolateThreshold(query.firstTokenLimit, replace),
    perTokenLimit: interpolateThreshold(query.perTokenLimit, replace),
    rawSql: query.rawSql && interpolateSql(query.rawSql, replace),
    expr: query.expr && interpolatePromql(query.expr, replace),
    minStep: interpolateText(query.minStep?.toString(), replace),
    with:
      query.with &&
      Object.fromEntries(
        Object.entries(query.with).map(([name, table]) => [name, interpolateSelection(table, replace)]),
      ),
    origin: query.origin && interpolateSelection(query.origin, replace),
    adHocFilters: allAdHocFilters.length > 0 ? allAdHocFilters : undefined,
  };
}
