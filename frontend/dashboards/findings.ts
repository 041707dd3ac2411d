// The diagnosis of the selected serve as a table, and the events that can mark its charts.
import { type AnnotationQuery, MappingType, TableCellDisplayMode } from '@grafana/schema';
import { GAPS_SQL, RESTARTS_SQL } from '../src/annotationPresets';
import { named, noSamples, table } from './panels';
import { DATASOURCE, sqlTable } from './queries';
import { SERVE_SELECTION } from './variables';

const SEVERITY_COLOURS = { critical: { color: 'red' }, warning: { color: 'orange' }, info: { color: 'blue' } };

/** Grafana 12.2 moved the option. */
const WRAPPED = { 'custom.wrapText': true, 'custom.cellOptions': { type: TableCellDisplayMode.Auto, wrapText: true } };

export const findings = table({
  title: 'Findings',
  description:
    'What limited this serve in the time range, most important first, with the numbers that show it and the vLLM ' +
    'setting to try. The rules read the twelve default families, and also `prefix_cache_hits_total` and ' +
    '`spec_decode_num_accepted_tokens_total` if the serve forwards them.',
  queries: [{ queryType: 'diagnose' }],
  empty: noSamples('vLLM metrics'),
  overrides: [
    named('finding', { displayName: 'Finding', 'custom.width': 170 }),
    named('severity', {
      displayName: 'Severity',
      'custom.width': 90,
      'custom.cellOptions': { type: TableCellDisplayMode.ColorText },
      mappings: [{ type: MappingType.ValueToText, options: SEVERITY_COLOURS }],
    }),
    named('from', { displayName: 'From', unit: 'time:MMM D, HH:mm', 'custom.width': 120 }),
    named('to', { displayName: 'To', unit: 'time:MMM D, HH:mm', 'custom.width': 120 }),
    named('evidence', { displayName: 'Evidence', ...WRAPPED }),
    named('advice', { displayName: 'Advice', ...WRAPPED }),
  ],
});

const findingMarks = {
  name: 'Findings',
  datasource: DATASOURCE,
  enable: true,
  iconColor: 'orange',
  target: { refId: 'findings', queryType: 'diagnose', filters: SERVE_SELECTION },
};

function marks(name: string, iconColor: string, rawSql: string): AnnotationQuery {
  const target = { refId: 'marks', ...sqlTable({ rawSql, filters: SERVE_SELECTION }) };
  return { name, datasource: DATASOURCE, enable: false, iconColor, target };
}

export const SERVE_ANNOTATIONS: AnnotationQuery[] = [
  findingMarks,
  marks('Restarts', 'red', RESTARTS_SQL),
  marks('Gaps', 'purple', GAPS_SQL),
];
