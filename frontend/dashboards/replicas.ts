// The section of "vLLM serve details" that sets the replicas side by side.
import { line, type Section } from './layout';
import {
  COARSE,
  type Draft,
  matching,
  named,
  noSamples,
  SHARE,
  table,
  timeseries,
  TOKENS_PER_SECOND,
  WHOLE_SECONDS,
  widths,
} from './panels';
import {
  ENGINE,
  leftJoins,
  level,
  mapTables,
  mean,
  metric,
  type Metric,
  overRange,
  peak,
  quantile,
  rate,
  sqlTable,
  total,
} from './queries';
import { HEARTBEAT } from './variables';

export const ENGINE_LEGEND = '{{job_id}} {{replica}}';

const perEngine = mapTables(
  {
    running: level('num_requests_running'),
    waiting: level('num_requests_waiting'),
    kv: peak('kv_cache_usage_perc'),
    requests: total('request_success_total'),
    generated: total('generation_tokens_total'),
    preemptions: total('num_preemptions_total'),
    first_token: quantile('time_to_first_token_seconds', 0.99),
    inter_token: mean('inter_token_latency_seconds'),
  },
  (query) => overRange(query, ENGINE),
);

const replicaTable = table({
  title: 'Replicas',
  description:
    'A row per engine, over the time range: mean running and waiting requests, the highest KV cache sample, the ' +
    'total of each counter, first-token p99 interpolated within its bucket, and the mean inter-token latency.',
  queries: [
    sqlTable({
      with: perEngine,
      rawSql: `
WITH engines AS (
  SELECT COALESCE(job_id, '') AS job_id, replica, MAX(timestamp_ms) AS last_ms
  FROM telemetry_deltas
  WHERE name = '${HEARTBEAT}'
  GROUP BY 1, 2
)
SELECT engines.job_id AS "Serve", engines.replica AS "Replica", running.value AS "Running", waiting.value AS "Waiting",
  kv.value AS "Peak KV", requests.value AS "Requests", generated.value AS "Generated tokens",
  preemptions.value AS "Preemptions", first_token.value AS "First token p99", inter_token.value AS "Inter-token mean",
  to_timestamp_millis(last_ms) AS "Last seen"
FROM engines
${leftJoins('engines', perEngine, ENGINE)}
ORDER BY 1, 2`,
    }),
  ],
  empty: noSamples(HEARTBEAT),
  overrides: [
    matching(/^(Running|Waiting)$/, { decimals: 1 }),
    matching(/ (p99|mean)$/, { unit: 's' }),
    ...widths({
      Running: 85,
      Waiting: 85,
      'Peak KV': 85,
      Requests: 90,
      'Generated tokens': 145,
      Preemptions: 115,
      'First token p99': 130,
      'Inter-token mean': 145,
      'Last seen': 150,
    }),
    named('Peak KV', { unit: SHARE, decimals: 0 }),
    named('Last seen', { unit: 'dateTimeFromNow' }),
  ],
});

function byReplica(title: string, how: string, query: Metric, unit?: string): Draft {
  return timeseries({
    title: `${title} by replica`,
    description: `${how} \`${query.metric}\`, per engine.`,
    queries: [metric({ ...query, groupBy: ENGINE, legend: ENGINE_LEGEND })],
    unit,
    empty: noSamples(query.metric),
    steps: COARSE,
    style: { lineWidth: 1 },
  });
}

export const replicas: Section = {
  title: 'Replicas',
  lines: [
    line(6, replicaTable),
    line(
      7,
      byReplica('Finished requests', 'The rate of', rate('request_success_total'), 'reqps'),
      byReplica('Prompt tokens', 'The rate of', rate('prompt_tokens_total'), TOKENS_PER_SECOND),
      byReplica('Generated tokens', 'The rate of', rate('generation_tokens_total'), TOKENS_PER_SECOND),
    ),
    line(
      7,
      byReplica('Running', "Each step's mean of", level('num_requests_running')),
      byReplica('Waiting', "Each step's mean of", level('num_requests_waiting')),
      byReplica('KV cache', "Each step's highest sample of", peak('kv_cache_usage_perc'), SHARE),
    ),
    line(
      7,
      byReplica('Mean first-token latency', 'Sum over count of', mean('time_to_first_token_seconds'), 's'),
      byReplica('Mean inter-token latency', 'Sum over count of', mean('inter_token_latency_seconds'), 's'),
      byReplica('Mean request latency', 'Sum over count of', mean('e2e_request_latency_seconds'), WHOLE_SECONDS),
    ),
  ],
};
