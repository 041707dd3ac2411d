// "vLLM serve": the findings for a serve, then the charts that an engineer reads first.
import { batchSizeById, meanBatchSize } from './batchSize';
import { distributionChart } from './distributions';
import { findings, SERVE_ANNOTATIONS } from './findings';
import { dashboard, line } from './layout';
import {
  COARSE,
  colour,
  DASHED,
  type Draft,
  logs,
  matching,
  named,
  noSamples,
  type Override,
  PER_SECOND,
  SHARE,
  stat,
  timeseries,
  TOKENS_PER_SECOND,
  WHOLE_SECONDS,
} from './panels';
import { chart, metric, type Metric, oneOf, overRange, peak, quantile, rate, total } from './queries';
import { decodeSpeed, prefillSpeed } from './speeds';
import { SERVE_SELECTION, SERVE_VARIABLES } from './variables';

function headline(title: string, how: string, query: Metric, unit?: string): Draft {
  const description = `${how} \`${query.metric}\` over the time range.`;
  return stat({ title, description, queries: [metric(overRange(query))], unit, empty: 'No samples' });
}

function p99(title: string, histogram: string): Draft {
  const description =
    `Of \`${histogram}\`, over the time range. It is exact where single requests cover the selection. ` +
    'Otherwise it is an estimate from buckets, and the true value lies within the bounds above it.';
  const queries = [metric({ ...overRange(quantile(histogram, 0.99)), legend: '{{bounds}}' })];
  return stat({ title, description, queries, unit: 's', empty: 'No samples' }, true);
}

const headlines = [
  headline('Requests finished', 'The total, across restarts, of', total('request_success_total')),
  headline('Prompt tokens', 'The total, across restarts, of', total('prompt_tokens_total')),
  headline('Generated tokens', 'The total, across restarts, of', total('generation_tokens_total')),
  p99('First token p99', 'time_to_first_token_seconds'),
  p99('Request p99', 'e2e_request_latency_seconds'),
  headline('Peak KV cache', "Any replica's highest sample of", peak('kv_cache_usage_perc'), SHARE),
];

/** The colour of each line, which its dashed twin from the log's status lines has too. */
function withLog(colours: Record<string, string>): Override[] {
  const lines = Object.entries(colours).map(([name, own]) => matching(new RegExp(`^${name}`), colour(own)));
  return [...lines, matching(/\(log\)$/, DASHED)];
}

const requestStatus = timeseries({
  title: 'Request Status',
  description:
    '`num_requests_running` and `num_requests_waiting`, averaged over each step and summed over replicas as of the ' +
    "same moment. `num_requests_swapped` appears for vLLM's old engine.",
  queries: [chart('request_status')],
  counts: 'Requests',
  empty: noSamples('num_requests_running'),
  style: { fillOpacity: 10 },
  overrides: withLog({ running: 'green', waiting: 'orange', swapped: 'red' }),
});

const kvCache = timeseries({
  title: 'Kvcache usage percent',
  description: '`kv_cache_usage_perc` in each step: the mean over replicas, and the highest sample of any replica.',
  queries: [chart('kv_cache')],
  unit: SHARE,
  empty: noSamples('kv_cache_usage_perc'),
  overrides: [...withLog({ mean: 'blue', maximum: 'orange' }), named('mean', { 'custom.fillOpacity': 10 })],
});

const firstToken = distributionChart({
  title: 'first_token_latency',
  histogram: 'time_to_first_token_seconds',
  meaning: "From a request's arrival to its first token, queueing included.",
  queries: [chart('first_token_latency')],
});

const requestLatency = distributionChart({
  title: 'request_latency',
  histogram: 'e2e_request_latency_seconds',
  meaning: "From a request's arrival to its last token, drawn at the time when it finished.",
  unit: WHOLE_SECONDS,
  queries: [chart('request_latency')],
});

const tokenThroughput = timeseries({
  title: 'Token throughput',
  description:
    'The rates of `prompt_tokens_total`, cached tokens included, and `generation_tokens_total`, summed over ' +
    "replicas. Each scrape's increase is spread over the time since the scrape before it.",
  queries: [chart('token_throughput')],
  unit: TOKENS_PER_SECOND,
  steps: COARSE,
  means: true,
  empty: noSamples('increase of generation_tokens_total'),
  overrides: withLog({ prompt: 'blue', generated: 'green' }),
});

const finishes = timeseries({
  title: 'Finishes by reason',
  description:
    'The rate of `request_success_total` by `finished_reason`, stacked. Requests that a client abandons are not ' +
    'counted. Through Ray, vLLM up to 0.20 gives every finish the same wrong reason, and only the total is right.',
  queries: [metric({ ...rate('request_success_total'), groupBy: ['finished_reason'], legend: '{{finished_reason}}' })],
  unit: 'reqps',
  steps: COARSE,
  stacked: true,
  means: true,
  empty: noSamples('increase of request_success_total'),
  overrides: [
    named('stop', colour('green')),
    named('length', colour('blue')),
    named('abort', colour('orange')),
    named('error', colour('red')),
  ],
});

const preemptions = timeseries({
  title: 'Preemptions',
  description:
    'The rate of `num_preemptions_total`: running requests evicted for lack of KV cache, whose work is done again. ' +
    'Ray exports this counter only after the first preemption.',
  queries: [metric({ ...rate('num_preemptions_total'), legend: 'preemptions' })],
  unit: PER_SECOND,
  steps: COARSE,
  empty: noSamples('increase of num_preemptions_total'),
  style: { fillOpacity: 10, axisSoftMax: 0.1 },
  overrides: [named('preemptions', colour('red'))],
});

const troubles = logs({
  title: 'Warnings and errors',
  description:
    "The newest warnings and errors in the log of the serve's tasks. A task has one log for all its engines. " +
    'Open it in Explore to see the other lines, or to search.',
  queries: [{ queryType: 'logs', filters: [...SERVE_SELECTION, oneOf('level', 'warning', 'error', 'critical')] }],
  empty: noSamples('warnings or errors'),
});

export const serve = dashboard('serve', {
  description: 'Why a vLLM serve was slow, and its batches, queue, KV cache, latency and speed.',
  from: 'now-1h',
  variables: SERVE_VARIABLES,
  selection: SERVE_SELECTION,
  annotations: SERVE_ANNOTATIONS,
  sections: [
    { lines: [line(9, findings), line(3, ...headlines)] },
    { title: 'Scheduler', lines: [line(10, batchSizeById, meanBatchSize), line(8, requestStatus, kvCache)] },
    { title: 'Latency and speed', lines: [line(8, firstToken, prefillSpeed), line(8, requestLatency, decodeSpeed)] },
    { title: 'Throughput', lines: [line(8, tokenThroughput, finishes, preemptions)] },
    { title: 'Log', collapsed: true, lines: [line(12, troubles)] },
  ],
});
