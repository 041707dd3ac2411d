// The section of "vLLM serve details" that sets the replicas side by side.
import { line, type Section } from './layout';
import {
  COARSE,
  type Draft,
  HIDDEN_COLUMN,
  named,
  noSamples,
  SHARE,
  SUMMARY_COLUMNS,
  table,
  timeseries,
  TOKENS_PER_SECOND,
  WHOLE_SECONDS,
  widths,
} from './panels';
import { ENGINE, level, mean, metric, type Metric, peak, rate, summary } from './queries';
import { HEARTBEAT } from './variables';

export const ENGINE_LEGEND = '{{job_id}} {{replica}}';

const replicaTable = table({
  title: 'Replicas',
  description:
    'A row per engine, over the time range: mean running and waiting requests, the highest KV cache sample, the ' +
    'total of each counter, first-token p99 with the bounds of its bucket, and the mean inter-token latency.',
  queries: [
    summary(
      ENGINE,
      'running_mean',
      'waiting_mean',
      'kv_cache_peak',
      'requests',
      'generated_tokens',
      'preemptions',
      'first_token_p99',
      'inter_token_mean',
    ),
  ],
  empty: noSamples(HEARTBEAT),
  overrides: [
    ...SUMMARY_COLUMNS,
    named('models', HIDDEN_COLUMN),
    named('job_id', { displayName: 'Serve', 'custom.minWidth': 130 }),
    named('replica', { displayName: 'Replica', 'custom.minWidth': 100 }),
    named('running_mean', { displayName: 'Running', decimals: 1 }),
    named('waiting_mean', { displayName: 'Waiting', decimals: 1 }),
    named('kv_cache_peak', { displayName: 'Peak KV' }),
    named('inter_token_mean', { unit: 's' }),
    ...widths({
      running_mean: 85,
      waiting_mean: 85,
      kv_cache_peak: 85,
      requests: 90,
      generated_tokens: 145,
      preemptions: 115,
      first_token_p99_text: 205,
      inter_token_mean: 145,
      last_seen: 140,
    }),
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
