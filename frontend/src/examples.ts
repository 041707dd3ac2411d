// The queries that the editors offer: the help's runnable examples, and what an empty code editor starts with.
import { computationOf } from './metrics';
import type { Query } from './query';

export interface Example {
  title: string;
  explanation: string;
  query: Omit<Query, 'refId'>;
}

export const EXAMPLES: Example[] = [
  {
    title: 'First-token latency',
    explanation: 'Percentiles of a histogram, over all replicas.',
    query: {
      queryType: 'metric',
      metric: 'time_to_first_token_seconds',
      function: 'quantile',
      quantiles: [0.5, 0.9, 0.99],
      legend: 'p{{percentile}}',
    },
  },
  {
    title: 'Tokens per second, by job',
    explanation: 'The rate of a counter. Restarts are taken care of.',
    query: { queryType: 'metric', metric: 'generation_tokens_total', function: 'rate', groupBy: ['job_id'] },
  },
  {
    title: "List a job's signals",
    explanation: 'Every stored name and how often it was seen. Add a label filter on job_id to see one job.',
    query: {
      queryType: 'sql',
      format: 'table',
      rawSql: `SELECT name, kind, json_get(attributes_json, 'source_kind') AS type,
  COUNT(*) AS samples, MAX(timestamp_ms) AS "time"
FROM telemetry_v1
WHERE $__timeFilter(timestamp_ms)
GROUP BY 1, 2, 3
ORDER BY name`,
    },
  },
  {
    title: 'Lifetime totals',
    explanation: 'All work up to the end of the range. "increment" counts first samples and restarts, unlike "delta".',
    query: {
      queryType: 'sql',
      format: 'table',
      rawSql: `SELECT job_id, name, SUM(increment) AS total
FROM telemetry_deltas(0, $__timeTo)
WHERE name IN ('prompt_tokens_total', 'generation_tokens_total', 'request_success_total')
GROUP BY job_id, name
ORDER BY job_id, name`,
    },
  },
  {
    title: 'Peak and average saturation',
    explanation: 'A gauge is a level, so its "value" can be averaged as it is.',
    query: {
      queryType: 'sql',
      format: 'table',
      rawSql: `SELECT job_id, replica, name, MAX(value) AS peak, AVG(value) AS average
FROM telemetry_deltas
WHERE name IN ('kv_cache_usage_perc', 'num_requests_running', 'num_requests_waiting')
GROUP BY job_id, replica, name
ORDER BY job_id, replica, name`,
    },
  },
  {
    title: 'Output tokens per request',
    explanation: 'A ratio: two metric queries become tables, and SQL divides them.',
    query: {
      queryType: 'sql',
      format: 'time_series',
      with: {
        tokens: { metric: 'generation_tokens_total', function: 'increase' },
        requests: { metric: 'request_success_total', function: 'increase' },
      },
      rawSql: `SELECT time, tokens.value / NULLIF(requests.value, 0) AS tokens_per_request
FROM tokens JOIN requests USING (time)
ORDER BY time`,
    },
  },
];

/** What an empty PromQL editor starts with. */
export const STARTING_PROMQL = 'sum by (job) (rate(vllm:generation_tokens_total[$__rate_interval]))';

export const PROMQL_EXAMPLES: Example[] = [
  {
    title: 'Tokens per second, by job',
    explanation: 'The rate of a counter. Take the rate first and the sum second, so that restarts are taken care of.',
    query: { queryType: 'promql', expr: STARTING_PROMQL, legend: '{{job}}' },
  },
  {
    title: 'First-token latency, p99',
    explanation: 'A percentile of a histogram. The sum has to keep the label le.',
    query: {
      queryType: 'promql',
      expr: `histogram_quantile(0.99,
  sum by (le, model_name) (rate(vllm:time_to_first_token_seconds_bucket[$__rate_interval])))`,
      legend: '{{model_name}}',
    },
  },
  {
    title: 'Prefix cache hit rate',
    explanation: 'A ratio of two counters. Series with the same labels are divided.',
    query: {
      queryType: 'promql',
      expr: `sum by (job) (rate(vllm:prefix_cache_hits_total[$__rate_interval]))
/ sum by (job) (rate(vllm:prefix_cache_queries_total[$__rate_interval]))`,
      legend: '{{job}}',
    },
  },
  {
    title: 'Request latency as a heatmap',
    explanation: 'The requests in each bucket. Show it in a Heatmap panel.',
    query: {
      queryType: 'promql',
      expr: 'sum by (le) (increase(vllm:e2e_request_latency_seconds_bucket[$__rate_interval]))',
      resultFormat: 'heatmap',
      minStep: '1m',
    },
  },
  {
    title: 'The fullest KV caches',
    explanation: "An instant query over $__range gives each replica's peak in the whole time range.",
    query: {
      queryType: 'promql',
      expr: 'topk(5, max by (job, instance) (max_over_time(vllm:kv_cache_usage_perc[$__range])))',
      instant: true,
      resultFormat: 'table',
    },
  },
];

/** What an empty SQL editor starts with: the right way to read a counter. */
export const STARTING_SQL = `SELECT $__timeGroup(timestamp_ms, 5m) AS "time", job_id, SUM(delta) AS tokens
FROM telemetry_deltas
WHERE name = 'generation_tokens_total'
GROUP BY 1, 2
ORDER BY 1, 2`;

/** What an example would replace, as text that can be compared. */
function workOf(query: Omit<Query, 'refId'>): string {
  return JSON.stringify([
    computationOf(query),
    query.legend,
    query.with,
    query.measures,
    query.baseline,
    query.table,
    query.search,
    query.regex,
    query.rawSql?.trim() || undefined,
    query.expr === STARTING_PROMQL ? undefined : query.expr?.trim() || undefined,
  ]);
}

/** Whether the query holds more than its filters and something that the editors offered. */
export function holdsOwnWork(query: Query): boolean {
  const offered = [{}, { rawSql: STARTING_SQL }, ...[...EXAMPLES, ...PROMQL_EXAMPLES].map((example) => example.query)];
  return offered.every((other) => workOf({ queryType: query.queryType, ...other }) !== workOf(query));
}

export const STARTING_VARIABLE_SQL = `SELECT DISTINCT job_id
FROM telemetry_deltas
WHERE name = 'num_requests_running'
ORDER BY job_id`;

export const STARTING_VARIABLE_PROMQL = 'label_values(vllm:num_requests_running, model_name)';
