// "vLLM compare": a serve against a baseline, on the time since each began.
import { dashboard, line } from './layout';
import {
  colour,
  type Draft,
  matching,
  named,
  noSamples,
  SHARE,
  table,
  TOKENS_PER_SECOND,
  trend,
  WHOLE_SECONDS,
  widths,
} from './panels';
import {
  CLUSTER,
  level,
  mapTables,
  mean,
  type Metric,
  oneOf,
  overRange,
  peak,
  quantile,
  rate,
  sqlTable,
  total,
} from './queries';
import { adHoc, cluster, datasource, HEARTBEAT, jobs } from './variables';

/** One-row tables that name the two jobs, which keeps the names out of the SQL text. */
const SIDES = {
  serve: { ...overRange(level(HEARTBEAT), ['job_id']), filters: [oneOf('job_id', '$job')] },
  baseline: { ...overRange(level(HEARTBEAT), ['job_id']), filters: [oneOf('job_id', '$baseline')] },
};

const SIDES_SQL = `sides AS (
  SELECT 'serve' AS side, job_id FROM serve UNION ALL SELECT 'baseline' AS side, job_id FROM baseline
)`;

const bySide = (value: string): string => `MAX(${value}) FILTER (WHERE side = 'serve') AS "Serve",
  MAX(${value}) FILTER (WHERE side = 'baseline') AS "Baseline"`;

const MEASURES = {
  requests: total('request_success_total'),
  prompt: total('prompt_tokens_total'),
  generated: total('generation_tokens_total'),
  preemptions: total('num_preemptions_total'),
  running: level('num_requests_running'),
  waiting: level('num_requests_waiting'),
  kv: peak('kv_cache_usage_perc'),
  queue_mean: mean('request_queue_time_seconds'),
  first_token_mean: mean('time_to_first_token_seconds'),
  first_token_p99: quantile('time_to_first_token_seconds', 0.99),
  inter_token_mean: mean('inter_token_latency_seconds'),
  inter_token_p99: quantile('inter_token_latency_seconds', 0.99),
  latency_mean: mean('e2e_request_latency_seconds'),
  latency_p99: quantile('e2e_request_latency_seconds', 0.99),
};

/** Each row's name, its value and where that comes from. */
const ROWS: Array<[string, string, string]> = [
  ['Duration (min)', 'seconds / 60', 'spans'],
  ['Replicas', 'CAST(replicas AS DOUBLE)', 'spans'],
  ['Requests finished', 'value', 'requests'],
  ['Requests per second', 'value / NULLIF(seconds, 0)', 'requests JOIN spans USING (job_id)'],
  ['Prompt tokens per second', 'value / NULLIF(seconds, 0)', 'prompt JOIN spans USING (job_id)'],
  ['Generated tokens per second', 'value / NULLIF(seconds, 0)', 'generated JOIN spans USING (job_id)'],
  ['Running requests, mean', 'value', 'running'],
  ['Waiting requests, mean', 'value', 'waiting'],
  ['KV cache, peak (%)', 'value * 100', 'kv'],
  ['Preemptions', 'value', 'preemptions'],
  ['Queue time, mean (ms)', 'value * 1000', 'queue_mean'],
  ['First token, mean (ms)', 'value * 1000', 'first_token_mean'],
  ['First token, p99 (ms)', 'value * 1000', 'first_token_p99'],
  ['Inter-token, mean (ms)', 'value * 1000', 'inter_token_mean'],
  ['Inter-token, p99 (ms)', 'value * 1000', 'inter_token_p99'],
  ['Request, mean (s)', 'value', 'latency_mean'],
  ['Request, p99 (s)', 'value', 'latency_p99'],
];

const rowSelects = ROWS.map(
  ([measure, value, source], position) =>
    `  SELECT ${position} AS position, '${measure}' AS measure, job_id, ${value} AS amount FROM ${source}`,
);

const differences = table({
  title: 'Differences',
  description:
    'Both serves over the time range. Rates are totals over the time from first to last sample; percentiles are ' +
    'interpolated within buckets. "Change" is the difference as a share of the baseline.',
  queries: [
    sqlTable({
      with: { ...SIDES, ...mapTables(MEASURES, (query) => overRange(query, ['job_id'])) },
      rawSql: `
WITH ${SIDES_SQL}, spans AS (
  SELECT job_id, COUNT(DISTINCT replica) AS replicas, MIN(previous_timestamp_ms) < $__timeFrom AS began_earlier,
    (MAX(timestamp_ms) - MIN(COALESCE(previous_timestamp_ms, timestamp_ms))) / 1000.0 AS seconds
  FROM telemetry_deltas
  WHERE name = '${HEARTBEAT}'
  GROUP BY job_id
), measures AS (
${rowSelects.join('\n  UNION ALL\n')}
), pairs AS (
  SELECT position, measure, ${bySide('amount').replace('\n', '\n  ')}
  FROM measures JOIN sides USING (job_id)
  GROUP BY position, measure
), cut_short AS (
  SELECT string_agg(job_id, ' and ' ORDER BY job_id) AS jobs FROM spans WHERE began_earlier
)
SELECT measure AS "Measure", "Serve", "Baseline", "Serve" - "Baseline" AS "Difference",
  ("Serve" - "Baseline") / NULLIF("Baseline", 0) AS "Change",
  jobs || ' began before the time range. Widen it to compare from the start.' AS __notice
FROM pairs CROSS JOIN cut_short
ORDER BY position`,
    }),
  ],
  empty: noSamples(HEARTBEAT),
  width: 11,
  overrides: [
    ...widths({ Measure: 220 }),
    matching(/^(Serve|Baseline|Difference)$/, { unit: 'locale', decimals: 2 }),
    named('Change', { unit: SHARE, decimals: 1 }),
  ],
});

function sinceStart(title: string, how: string, query: Metric, unit?: string): Draft {
  return trend({
    title,
    description: `${how} \`${query.metric}\`, against the time since each serve's first step in the time range.`,
    queries: [
      sqlTable({
        with: {
          ...SIDES,
          heartbeat: { ...level(HEARTBEAT), groupBy: ['job_id'] },
          measured: { ...query, groupBy: ['job_id'] },
        },
        rawSql: `
WITH ${SIDES_SQL}, starts AS (
  SELECT job_id, MIN(time) AS start_ms FROM heartbeat WHERE value IS NOT NULL GROUP BY job_id
)
SELECT (m.time - start_ms) / 60000.0 AS "Since start",
  ${bySide('m.value')}
FROM measured m JOIN starts ON starts.job_id = m.job_id JOIN sides ON sides.job_id = m.job_id
GROUP BY 1
ORDER BY 1`,
      }),
    ],
    unit,
    empty: noSamples(query.metric),
    // The range is usually much longer than either serve.
    steps: 360,
    overrides: [
      named('Since start', { unit: 'suffix:min', 'custom.axisLabel': 'Since start' }),
      named('Serve', { ...colour('blue'), displayName: '${job:text}' }),
      named('Baseline', { ...colour('orange'), displayName: '${baseline:text} (baseline)' }),
    ],
  });
}

const INTERPOLATED = 'Interpolated within the buckets of';

export const compare = dashboard('compare', {
  description: 'Two vLLM serves side by side, aligned at their starts. The time range must hold both.',
  from: 'now-6h',
  variables: [
    datasource,
    cluster,
    jobs('job', 'Serve', [CLUSTER]),
    jobs('baseline', 'Baseline', [CLUSTER, { key: 'job_id', operator: '!=|', values: ['$job'] }]),
    adHoc,
  ],
  selection: [CLUSTER, oneOf('job_id', '$job', '$baseline')],
  sections: [
    {
      beside: differences,
      lines: [
        line(10, sinceStart('Generated tokens', 'The rate of', rate('generation_tokens_total'), TOKENS_PER_SECOND)),
        line(10, sinceStart('First token p99', INTERPOLATED, quantile('time_to_first_token_seconds', 0.99), 's')),
      ],
    },
    {
      lines: [
        line(
          8,
          sinceStart('Prompt tokens', 'The rate of', rate('prompt_tokens_total'), TOKENS_PER_SECOND),
          sinceStart('Mean inter-token latency', 'Sum over count of', mean('inter_token_latency_seconds'), 's'),
          sinceStart('Request p99', INTERPOLATED, quantile('e2e_request_latency_seconds', 0.99), WHOLE_SECONDS),
        ),
        line(
          8,
          sinceStart('Running requests', 'The sum over replicas of', level('num_requests_running')),
          sinceStart('Waiting requests', 'The sum over replicas of', level('num_requests_waiting')),
          sinceStart('Peak KV cache', "Any replica's highest sample of", peak('kv_cache_usage_perc'), SHARE),
        ),
      ],
    },
  ],
});
