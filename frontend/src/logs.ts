// What Explore asks about a log beside its lines: their volume, what to highlight, and what a click narrows them to.
import type { DataFrame, QueryFixAction } from '@grafana/data';
import type { Query } from './query';
import { escapeInPattern } from './references';

/** The query that counts the lines of `query` in each step, if it lists any. */
export function volumeOf(query: Query): Query | undefined {
  return query.queryType === 'logs' && !query.volume && !query.hide
    ? { ...query, refId: `log-volume-${query.refId}`, volume: true }
    : undefined;
}

/** The lines with the patterns that Grafana highlights in them. The variables of `query` have been replaced. */
export function withSearchWords(lines: DataFrame, { search, regex }: Query): DataFrame {
  const patterns = [search ? `(?i)${escapeInPattern(String(search))}` : '', String(regex ?? '')];
  return { ...lines, meta: { ...lines.meta, searchWords: patterns.filter(Boolean) } };
}

/** The query after a click on a label of a line, or on selected text. */
export function narrowed(query: Query, { type, options: { key, value } = {} }: QueryFixAction): Query {
  const operator = { ADD_FILTER: '=', ADD_FILTER_OUT: '!=' }[type];
  if (operator !== undefined && key !== undefined && value !== undefined) {
    const others = query.filters?.filter((filter) => filter.key !== key || filter.value !== value) ?? [];
    return { ...query, filters: [...others, { key, operator, value }] };
  }
  return type === 'ADD_STRING_FILTER' && query.queryType === 'logs' ? { ...query, search: value } : query;
}
