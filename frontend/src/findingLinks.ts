// Gives each finding a link to the log of its replica and time, in Explore.
import { type DataFrame, type Field, FieldType, MappingType } from '@grafana/data';
import type { DataSourceRef } from '@grafana/schema';
import type { Filter, Query } from './query';

/** The link shows this much of what came before the finding. */
const LEAD_MS = 60_000;

/**
 * A data link can have no time range of its own for each row. So each cell holds Explore's whole state, and shows one word.
 */
export function withLogLinks(findings: DataFrame, datasource: DataSourceRef): DataFrame {
  const column = (name: string): unknown[] => findings.fields.find((field) => field.name === name)?.values ?? [];
  const state = (from: unknown, row: number) => {
    const named = ['job_id', 'replica'].map((key): Filter => ({
      key,
      operator: '=',
      value: String(column(key)[row] ?? ''),
    }));
    const query: Query = { refId: 'A', datasource, queryType: 'logs', filters: named.filter(({ value }) => value) };
    const range = { from: String(Number(from) - LEAD_MS), to: String(Number(column('to')[row]) + 1) };
    return JSON.stringify({ log: { datasource: datasource.uid, queries: [query], range } });
  };
  const link: Field = {
    name: 'log',
    // A table fits each row to its longest string, even if that is not what the cell shows.
    type: FieldType.other,
    values: column('from').map(state),
    config: {
      displayNameFromDS: 'Log',
      custom: { cellOptions: { type: 'color-text' }, wrapText: false },
      mappings: [
        { type: MappingType.RegexToText, options: { pattern: '/^[^]*$/', result: { text: 'Open', color: 'blue' } } },
      ],
      links: [{ title: 'Open the log', url: '/explore?schemaVersion=1&panes=${__value.raw:percentencode}' }],
    },
  };
  return { ...findings, fields: [...findings.fields, link] };
}
