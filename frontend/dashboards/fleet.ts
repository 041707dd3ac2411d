// "vLLM fleet": every serve in the time range, and what each model was used for.
import { address, dashboard, line } from './layout';
import {
  type Draft,
  named,
  noSamples,
  SHARE,
  SUMMARY_COLUMNS,
  table,
  timeseries,
  TOKENS_PER_SECOND,
  widths,
} from './panels';
import {
  CLUSTER,
  leftJoins,
  level,
  mapTables,
  metric,
  type Metric,
  MODEL,
  overRange,
  peak,
  quantile,
  rate,
  sqlTable,
  summary,
  total,
} from './queries';
import { adHoc, cluster, datasource, HEARTBEAT, models } from './variables';

const SERVE = ['cluster', 'job_id'];

const TOTALS = {
  requests: total('request_success_total'),
  prompt: total('prompt_tokens_total'),
  generated: total('generation_tokens_total'),
};

const OPEN_SERVE = {
  title: 'Open this serve at its own time span',
  url:
    `${address('serve')}?\${datasource:queryparam}` +
    '&var-cluster=${__data.fields.cluster:percentencode}&var-job=${__data.fields.job_id:percentencode}' +
    '&var-model=$__all&var-replica=$__all&from=${__data.fields.from_ms}&to=${__data.fields.to_ms}',
};

const serves = table({
  title: 'Serves',
  description:
    `A row per cluster and job that reported \`${HEARTBEAT}\`, latest first. All figures are for the time range. ` +
    '"Replicas" counts the engines seen, so a replaced Ray worker counts twice. A percentile is exact, ' +
    'or has the bounds of the true value after it. Click a serve to open it from its first sample in the range to its last.',
  queries: [
    summary(
      ['job_id', 'cluster'],
      'replicas',
      'requests',
      'prompt_tokens',
      'generated_tokens',
      'first_token_p99',
      'request_latency_p99',
      'kv_cache_peak',
    ),
  ],
  empty: noSamples(HEARTBEAT),
  overrides: [
    ...SUMMARY_COLUMNS,
    named('job_id', { displayName: 'Serve', links: [OPEN_SERVE], 'custom.minWidth': 130 }),
    named('cluster', { displayName: 'Cluster' }),
    named('models', { 'custom.minWidth': 160 }),
    named('kv_cache_peak', { displayName: 'Peak KV' }),
    ...widths({
      cluster: 80,
      replicas: 85,
      requests: 90,
      prompt_tokens: 125,
      generated_tokens: 145,
      first_token_p99_text: 205,
      request_latency_p99_text: 165,
      kv_cache_peak: 85,
      last_seen: 140,
    }),
  ],
});

const perModel = mapTables(TOTALS, (query) => overRange(query, ['model_name']));

const usage = table({
  title: 'Usage by model',
  description:
    'Totals of `request_success_total`, `prompt_tokens_total` (in) and `generation_tokens_total` (out) over the ' +
    'time range, and their ratios. "Share" is of all requests. "Peak out" is the highest rate of generated tokens ' +
    'over two minutes, or over a longer step when the range is long.',
  queries: [
    sqlTable({
      with: { ...perModel, rates: { ...rate('generation_tokens_total'), groupBy: ['model_name'] } },
      rawSql: `
WITH models AS (SELECT model_name, MAX(value) AS peak FROM rates GROUP BY model_name)
SELECT models.model_name AS "Model", requests.value AS "Requests",
  requests.value / NULLIF(SUM(requests.value) OVER (), 0) AS "Share",
  prompt.value AS "Tokens in", generated.value AS "Tokens out",
  prompt.value + generated.value AS "All tokens",
  prompt.value / NULLIF(generated.value, 0) AS "In : out",
  prompt.value / NULLIF(requests.value, 0) AS "In / request",
  generated.value / NULLIF(requests.value, 0) AS "Out / request",
  (prompt.value + generated.value) / NULLIF(requests.value, 0) AS "All / request",
  peak AS "Peak out"
FROM models
${leftJoins('models', perModel, ['model_name'])}
ORDER BY "All tokens" DESC NULLS LAST, "Model"`,
    }),
  ],
  empty: noSamples('increase of generation_tokens_total'),
  overrides: [
    ...widths({ Model: 260 }),
    named('Share', { unit: SHARE }),
    named('Peak out', { unit: TOKENS_PER_SECOND }),
  ],
});

function byServe(title: string, description: string, query: Metric, unit?: string): Draft {
  const queries = [metric({ ...query, groupBy: SERVE, legend: '{{job_id}} ({{cluster}})' })];
  return timeseries({ title, description, queries, unit, empty: noSamples(query.metric) });
}

export const fleet = dashboard('fleet', {
  description: 'Every vLLM serve in the time range. Click one to open it.',
  from: 'now-6h',
  variables: [datasource, cluster, models([CLUSTER]), adHoc],
  selection: [CLUSTER, MODEL],
  sections: [
    { lines: [line(8, serves)] },
    {
      title: 'By serve',
      lines: [
        line(
          8,
          byServe(
            'Generated tokens',
            "The rate of `generation_tokens_total`, summed over each serve's replicas.",
            rate('generation_tokens_total'),
            TOKENS_PER_SECOND,
          ),
          byServe(
            'First token p99',
            'Interpolated within the buckets of `time_to_first_token_seconds`.',
            quantile('time_to_first_token_seconds', 0.99),
            's',
          ),
        ),
        line(
          8,
          byServe(
            'Waiting requests',
            "`num_requests_waiting`, averaged over each step and summed over each serve's replicas.",
            level('num_requests_waiting'),
          ),
          byServe(
            'Peak KV cache',
            "The highest `kv_cache_usage_perc` of any of a serve's replicas in each step.",
            peak('kv_cache_usage_perc'),
            SHARE,
          ),
        ),
      ],
    },
    { title: 'By model', lines: [line(6, { ...usage, interval: '2m' })] },
  ],
});
