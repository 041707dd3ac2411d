// The request for the lines around a line of a log.
import {
  type DataQueryRequest,
  dateTime,
  type LogRowContextOptions,
  LogRowContextQueryDirection,
  type LogRowModel,
} from '@grafana/data';
import type { Filter, Query } from './query';

/** The lines around a line are looked for this far from it. */
const CONTEXT_MS = 24 * 3_600_000;
const CONTEXT_LINES = 50;

/** All that the line's task logged before it or after it, whatever the query searched for. */
export function contextOf(row: LogRowModel, options: LogRowContextOptions = {}): DataQueryRequest<Query> {
  const id = String(row.dataFrame.fields.find(({ name }) => name === 'id')?.values[row.rowIndex]);
  const filters = ['cluster', 'task_id'].map((key): Filter => ({ key, operator: '=', value: row.labels[key] ?? '' }));
  const side = options.direction === LogRowContextQueryDirection.Forward ? 'after' : 'before';
  const [from, to] = [dateTime(row.timeEpochMs - CONTEXT_MS), dateTime(row.timeEpochMs + CONTEXT_MS)];
  const refId = `log-context-${side}-${id}`;
  return {
    requestId: refId,
    targets: [{ refId, queryType: 'logs', filters, [side]: id, limit: options.limit ?? CONTEXT_LINES }],
    range: { from, to, raw: { from, to } },
    interval: '1m',
    intervalMs: 60_000,
    scopedVars: {},
    timezone: 'utc',
    app: 'explore',
    startTime: Date.now(),
  };
}
