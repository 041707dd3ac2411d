// The dashboards' variables. They share their names, so that links carry the selection from one dashboard to the next.
import { type VariableModel, VariableRefresh, VariableSort } from '@grafana/schema';
import { ALL, type Filter } from '../src/query';
import {
  CLUSTER,
  DATASOURCE,
  JOB,
  level,
  mean,
  MODEL,
  overRange,
  PLUGIN_ID,
  type Query,
  REPLICA,
  sqlTable,
} from './queries';

/** Every engine reports this gauge at every scrape, so it lists the serves without reading their other rows. */
export const HEARTBEAT = 'num_requests_running';

function fromQuery(name: string, label: string, query: Query): VariableModel {
  return {
    type: 'query',
    name,
    label,
    datasource: DATASOURCE,
    query: { refId: name, ...query },
    refresh: VariableRefresh.onTimeRangeChanged,
  };
}

function labelValues(name: string, label: string, key: string, filters: Filter[]): VariableModel {
  return {
    ...fromQuery(name, label, { queryType: 'label_values', key, metric: HEARTBEAT, filters }),
    multi: true,
    includeAll: true,
    allValue: ALL,
    current: { text: ['All'], value: [ALL] },
    sort: VariableSort.naturalAsc,
  };
}

/** A serve may have nothing but single requests. */
const JOBS = {
  running: overRange(level(HEARTBEAT), ['job_id']),
  timed: overRange({ ...mean('e2e_request_latency_seconds'), basis: 'requests' }, ['job_id']),
};

const RANKED_JOBS = `SELECT job_id, MAX(busy) AS busy, MAX(timed) AS timed
FROM (SELECT job_id, value AS busy, 0 AS timed FROM running UNION ALL SELECT job_id, NULL, 1 FROM timed) AS both_kinds
GROUP BY job_id`;

const BUSIEST_FIRST = 'busy DESC NULLS LAST, job_id';

/** Without an "All" option Grafana opens on the first job, rather than on a blend of unrelated serves. */
export function jobs(
  name: string,
  label: string,
  filters: Filter[],
  rawSql = `SELECT job_id FROM (${RANKED_JOBS}) AS jobs ORDER BY ${BUSIEST_FIRST}`,
): VariableModel {
  const query = sqlTable({ with: JOBS, filters, rawSql });
  return { ...fromQuery(name, label, { ...query, keep: name }), sort: VariableSort.disabled };
}

/** An empty list would select nothing. Selecting everything lets the panels say when a serve was last seen. */
const jobsOrAll = (order: string): string => `
SELECT COALESCE(job_id, '${ALL}') AS value, COALESCE(job_id, 'None in this time range') AS text
FROM (SELECT 1) AS one LEFT JOIN (${RANKED_JOBS}) AS jobs ON TRUE
ORDER BY ${order}`;

export function typed(name: string, label: string, initial: number): VariableModel {
  return {
    type: 'textbox',
    name,
    label,
    query: String(initial),
    current: { text: String(initial), value: String(initial) },
  };
}

export function choice(name: string, label: string, values: number[], initial: number): VariableModel {
  const option = (value: number) => ({ text: String(value), value: String(value), selected: value === initial });
  return {
    type: 'custom',
    name,
    label,
    query: values.join(','),
    current: option(initial),
    options: values.map(option),
  };
}

export const datasource: VariableModel = {
  type: 'datasource',
  name: 'datasource',
  label: 'Data source',
  query: PLUGIN_ID,
};

export const cluster = labelValues('cluster', 'Cluster', 'cluster', []);

export const models = (filters: Filter[]): VariableModel => labelValues('model', 'Model', 'model_name', filters);

export const adHoc: VariableModel = { type: 'adhoc', name: 'filters', label: 'Filters', datasource: DATASOURCE };

/** With All, the backend prefers the server's requests. It never pools two observers. */
export const observer: VariableModel = {
  ...labelValues('observer', 'Observer', 'observer', [CLUSTER, JOB]),
  multi: false,
};

const ofServe = (jobOrder: string): VariableModel[] => [
  datasource,
  cluster,
  { ...jobs('job', 'Job', [CLUSTER], jobsOrAll(jobOrder)), multi: true, allValue: ALL },
  models([CLUSTER, JOB]),
  labelValues('replica', 'Replica', 'replica', [CLUSTER, JOB, MODEL]),
  adHoc,
];

/** The variables of the dashboards that look into a serve, and the filters that apply them. */
export const SERVE_VARIABLES = ofServe(BUSIEST_FIRST);
export const REQUESTS_VARIABLES = ofServe(`timed DESC, ${BUSIEST_FIRST}`);
export const SERVE_SELECTION = [CLUSTER, JOB, MODEL, REPLICA];
