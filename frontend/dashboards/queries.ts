// The data source's queries as dashboards save them, and the filters that tie them to the dashboards' variables.
import type { ChartName, Filter, MEASURES, MetricSelection, Query as PluginQuery, SqlFormat } from '../src/query';

export const PLUGIN_ID = 'finelog-vllm-datasource';
export const DATASOURCE = { type: PLUGIN_ID, uid: '${datasource}' };

/** What a panel charts, or one table of a SQL query's `with`. */
export type Metric = MetricSelection & Required<Pick<MetricSelection, 'metric' | 'function'>>;

type Tables = Record<string, Metric>;

type Sql = Required<Pick<Query, 'rawSql'>> & Pick<Query, 'legend' | 'filters'> & { with?: Tables };

/** The layout gives each query its `refId`. */
export type Query = Omit<PluginQuery, 'refId'>;

export const oneOf = (key: string, ...values: string[]): Filter => ({ key, operator: '=|', values });

export const CLUSTER = oneOf('cluster', '$cluster');
export const JOB = oneOf('job_id', '$job');
export const MODEL = oneOf('model_name', '$model');
export const REPLICA = oneOf('replica', '$replica');

/** The labels that name one engine: `replica` is unique only within a job. */
export const ENGINE = ['job_id', 'replica'];

export const PERCENTILES = [0.5, 0.9, 0.99];

export const metric = (query: Metric): Query => ({ queryType: 'metric', ...query });

export const chart = (name: ChartName): Query => ({ queryType: 'chart', chart: name });

export const summary = (groupBy: string[], ...measures: Array<keyof typeof MEASURES>): Query => ({
  queryType: 'summary',
  groupBy,
  measures,
});

export const sqlTable = (query: Sql): Query => sql('table', query);

export const sqlSeries = (query: Sql): Query => sql('time_series', query);

function sql(format: SqlFormat, query: Sql): Query {
  return { queryType: 'sql', format, ...query, rawSql: query.rawSql.trim() };
}

export const rate = (metric: string): Metric => ({ metric, function: 'rate' });
export const increase = (metric: string): Metric => ({ metric, function: 'increase' });
export const total = (metric: string): Metric => ({ metric, function: 'total' });
export const mean = (metric: string): Metric => ({ metric, function: 'mean' });
export const quantile = (metric: string, ...quantiles: number[]): Metric => ({
  metric,
  function: 'quantile',
  quantiles,
});

/** A gauge's mean over time, summed over engines. */
export const level = (metric: string): Metric => ({ metric, function: 'avg', aggregation: 'sum' });

/** A gauge's highest sample on any engine. */
export const peak = (metric: string): Metric => ({ metric, function: 'max', aggregation: 'max' });

/** One value for the whole range, per group. */
export function overRange(query: Metric, groupBy?: string[]): Metric {
  return { ...query, instant: true, groupBy };
}

export function mapTables(tables: Tables, change: (query: Metric) => Metric): Tables {
  return Object.fromEntries(Object.entries(tables).map(([name, query]) => [name, change(query)]));
}

/** A histogram's average, p50, p90 and p99. */
export function distribution(histogram: string): Query[] {
  return [
    metric({ ...mean(histogram), legend: 'average' }),
    metric({ ...quantile(histogram, ...PERCENTILES), legend: 'p{{percentile}}' }),
  ];
}

/**
 * A series per table, named after it. Unlike separate queries, this raises no notice for a family that is absent
 * while another has data.
 */
export function whicheverExist(tables: Tables): Query {
  const selects = Object.keys(tables).map(
    (name) => `SELECT time, '${name.replaceAll('_', ' ')}' AS series, value FROM ${name}`,
  );
  return sqlSeries({ with: tables, legend: '{{series}}', rawSql: selects.join('\nUNION ALL\n') });
}

/** One counter's increase over another's, on the engines that report the denominator. */
export function ratio(legend: string, numerator: string, denominator: string, offset = 0): Query {
  return sqlSeries({
    with: {
      numerator: { ...increase(numerator), groupBy: ENGINE },
      denominator: { ...increase(denominator), groupBy: ENGINE },
    },
    legend,
    // Ray exports no counter before its first event, so a missing numerator is a zero in a job that has it elsewhere.
    rawSql: `
SELECT d.time, ${offset ? `${offset} + ` : ''}SUM(COALESCE(n.value, 0)) / NULLIF(SUM(d.value), 0) AS ratio
FROM denominator d
LEFT JOIN numerator n ON ${sameKeys('n', 'd', ['time', ...ENGINE])}
WHERE d.job_id IN (SELECT job_id FROM numerator)
GROUP BY d.time`,
  });
}

export function sameKeys(left: string, right: string, keys: string[]): string {
  return keys
    .map((key) => (key === 'cluster' ? '"cluster"' : key))
    .map((key) => `${left}.${key} = ${right}.${key}`)
    .join(' AND ');
}

/** Joins each of the tables to `base`, keeping the rows of `base` that a table lacks. */
export function leftJoins(base: string, tables: Tables, keys: string[]): string {
  return Object.keys(tables)
    .map((name) => `LEFT JOIN ${name} ON ${sameKeys(name, base, keys)}`)
    .join('\n');
}
