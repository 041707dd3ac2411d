// The diagnosis of the selected serve as a table, and the events that can mark its charts.
import { type AnnotationQuery, MappingType, TableCellDisplayMode } from '@grafana/schema';
import { type Draft, HIDDEN_COLUMN, named, noSamples, table } from './panels';
import { chart, DATASOURCE, type Query } from './queries';
import { SERVE_SELECTION } from './variables';

const SEVERITY_COLOURS = { critical: { color: 'red' }, warning: { color: 'orange' }, info: { color: 'blue' } };

/**
 * Grafana 12.2 moved the option. Before that, a row is only as tall as its last wrapped column needs, unless wrapping is
 * set for all columns.
 */
const WRAPPED = { wrapText: true, cellOptions: { type: TableCellDisplayMode.Auto, wrapText: true } };

const findingsTable = table(
  {
    title: 'Findings',
    description:
      'What limited this serve in the time range, most important first, with the numbers that show it and the vLLM ' +
      'setting to try. The rules need only the twelve default families. They say more with the cache hits, the ' +
      "engine's settings and its logged steps.",
    queries: [{ queryType: 'diagnose' }],
    empty: noSamples('vLLM metrics'),
    overrides: [
      named('finding', { displayName: 'Finding', 'custom.width': 165 }),
      named('severity', {
        displayName: 'Severity',
        'custom.width': 80,
        'custom.cellOptions': { type: TableCellDisplayMode.ColorText },
        mappings: [{ type: MappingType.ValueToText, options: SEVERITY_COLOURS }],
      }),
      named('from', { displayName: 'From', unit: 'time:MMM D, HH:mm', 'custom.width': 115 }),
      named('to', { displayName: 'To', unit: 'time:MMM D, HH:mm', 'custom.width': 115 }),
      named('evidence', { displayName: 'Evidence', 'custom.minWidth': 200 }),
      named('advice', { displayName: 'Advice', 'custom.minWidth': 200 }),
      // With several jobs, the evidence begins with the job.
      named('job_id', HIDDEN_COLUMN),
      named('replica', HIDDEN_COLUMN),
      named('log', { 'custom.width': 65 }),
    ],
  },
  WRAPPED,
);

/** On a phone only the first columns show, so the sentences come before the severity and the times. */
export const findings: Draft = {
  ...findingsTable,
  transformations: [
    {
      id: 'organize',
      options: { indexByName: { finding: 0, evidence: 1, advice: 2, severity: 3, from: 4, to: 5, log: 6 } },
    },
  ],
};

/** Marks are grey, brown and slate, which the charts' lines are not, so that none passes for a line. */
const MARK_COLOURS = ['#8e8e9a', '#9c6b4e', '#5f7a8a'] as const;

/** Grafana runs an annotation again when a variable that it names has changed. */
const FOLLOWS_AD_HOC_FILTERS = { _follows: '$filters' };

function marks(name: string, iconColor: string, query: Query, enable = false): AnnotationQuery {
  const target = { refId: 'marks', ...query, filters: SERVE_SELECTION, ...FOLLOWS_AD_HOC_FILTERS };
  return { name, datasource: DATASOURCE, enable, iconColor, target };
}

export const SERVE_ANNOTATIONS: AnnotationQuery[] = [
  marks('Findings', MARK_COLOURS[0], { queryType: 'diagnose' }, true),
  marks('Restarts', MARK_COLOURS[1], chart('restarts')),
  marks('Gaps', MARK_COLOURS[2], chart('gaps')),
];
