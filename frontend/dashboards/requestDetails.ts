// The sections of "vLLM serve details" about requests: where their time goes, their latency and their size.
import { distributionChart } from './distributions';
import { line, type Section } from './layout';
import {
  COARSE,
  colour,
  type Draft,
  heatmap,
  matching,
  named,
  noObservations,
  noSamples,
  PER_SECOND,
  SHARE,
  table,
  timeseries,
  WHOLE_SECONDS,
  widths,
} from './panels';
import {
  ENGINE,
  increase,
  leftJoins,
  mapTables,
  mean,
  metric,
  overRange,
  PERCENTILES,
  quantile,
  type Query,
  rate,
  sqlSeries,
  sqlTable,
} from './queries';
import { choice } from './variables';

const FIRST_TOKEN = 'time_to_first_token_seconds';
const INTER_TOKEN = 'inter_token_latency_seconds';
const PER_OUTPUT_TOKEN = 'request_time_per_output_token_seconds';
const REQUEST = 'e2e_request_latency_seconds';
const QUEUE = 'request_queue_time_seconds';
const PREFILL = 'request_prefill_time_seconds';
const DECODE = 'request_decode_time_seconds';

const phaseMeans = mapTables(
  { total: mean(REQUEST), queue: mean(QUEUE), prefill: mean(PREFILL), decode: mean(DECODE) },
  // They are weighted by the histogram's own count.
  (query) => ({ ...query, basis: 'buckets', groupBy: ENGINE }),
);

const timeBreakdown = timeseries({
  title: 'Where request time goes',
  description:
    'Mean seconds per finished request in the queue, in prefill and in decode, and the remainder of ' +
    `\`${REQUEST}\`, mostly spent in the API server. The stack adds up to the mean request latency. Without ` +
    `\`${PREFILL}\` and \`${DECODE}\`, which Finelog doesn't forward by default, an engine's time after the queue ` +
    'is "not broken down". Where Ray estimates the sums, the remainder can be negative.',
  queries: [
    sqlSeries({
      with: { finished: { ...increase(`${REQUEST}_count`), groupBy: ENGINE }, ...phaseMeans },
      rawSql: `
WITH engines AS (
  SELECT finished.time, finished.value AS requests, total.value AS total_s,
    queue.value AS queue_s, prefill.value AS prefill_s, decode.value AS decode_s
  FROM finished
  ${leftJoins('finished', phaseMeans, ['time', ...ENGINE]).replaceAll('\n', '\n  ')}
  WHERE finished.value > 0 AND total.value IS NOT NULL
), phases AS (
  SELECT time, position, phase, requests,
    CASE phase
      WHEN 'queue' THEN queue_s
      WHEN 'prefill' THEN prefill_s
      WHEN 'decode' THEN decode_s
      WHEN 'remainder' THEN total_s - queue_s - prefill_s - decode_s
      ELSE CASE WHEN queue_s + prefill_s + decode_s IS NULL
        THEN total_s - COALESCE(queue_s, 0) - COALESCE(prefill_s, 0) - COALESCE(decode_s, 0) END
    END AS seconds
  FROM engines CROSS JOIN (
    VALUES (1, 'queue'), (2, 'prefill'), (3, 'decode'), (4, 'remainder'), (5, 'not broken down')
  ) AS names (position, phase)
)
SELECT time, phase, SUM(seconds * requests) / SUM(requests) AS seconds
FROM phases
GROUP BY time, position, phase
HAVING COUNT(seconds) > 0
ORDER BY position, time`,
      legend: '{{phase}}',
    }),
  ],
  unit: 's',
  stacked: true,
  empty: noObservations(REQUEST),
  steps: COARSE,
  overrides: [
    named('queue', colour('orange')),
    named('prefill', colour('blue')),
    named('decode', colour('green')),
    named('remainder', colour('purple')),
    named('not broken down', colour('#8e8e9a')),
  ],
});

/** The choices are vLLM's default bucket bounds, where a share is exact. */
export const OBJECTIVES = [
  choice('first_token_objective', 'First token within (s)', [0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 20], 1),
  choice('token_objective', 'Per token within (s)', [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.5], 0.05),
  choice('request_objective', 'Request within (s)', [1, 2, 5, 10, 15, 20, 30, 60, 120, 240], 30),
];

const within = (legend: string, histogram: string, threshold: string): Query =>
  metric({ metric: histogram, function: 'share_below', threshold, legend });

const objectives = timeseries({
  title: 'Requests within the latency objectives',
  description:
    `The share of observations of \`${FIRST_TOKEN}\`, \`${PER_OUTPUT_TOKEN}\` and \`${REQUEST}\` at or under the ` +
    'objectives chosen at the top. It is exact when an objective is a bucket bound, and a notice says when not.',
  queries: [
    within('first token', FIRST_TOKEN, '$first_token_objective'),
    within('time per output token', PER_OUTPUT_TOKEN, '$token_objective'),
    within('whole request', REQUEST, '$request_objective'),
  ],
  unit: SHARE,
  empty: noObservations(FIRST_TOKEN),
  steps: COARSE,
});

/** A table with a row of whole-range statistics for each histogram that has observations. */
function statistics(heading: string, histograms: Record<string, string>): Query {
  const rows = Object.entries(histograms).map(([label, histogram], position) => {
    const name = label.toLowerCase().replaceAll(/\W/g, '_');
    return {
      tables: {
        [`${name}_mean`]: overRange(mean(histogram)),
        [`${name}_quantiles`]: overRange({ ...quantile(histogram, ...PERCENTILES), bounds: true }),
      },
      select:
        `  SELECT ${position} AS position, '${label}' AS measure, q.quantile, q.bound, q.value, m.value AS mean` +
        ` FROM ${name}_quantiles q LEFT JOIN ${name}_mean m ON TRUE`,
    };
  });
  const percentiles = PERCENTILES.flatMap((q) => {
    const at = (bound: string) => `MAX(value) FILTER (WHERE quantile = '${q}' AND bound = '${bound}')`;
    return [
      `${at('')} AS p${q * 100}`,
      `${at('lower')} AS "p${q * 100} above"`,
      `${at('upper')} AS "p${q * 100} up to"`,
    ];
  });
  return sqlTable({
    with: Object.fromEntries(rows.flatMap((row) => Object.entries(row.tables))),
    rawSql: `
WITH measures AS (
${rows.map((row) => row.select).join('\n  UNION ALL\n')}
)
SELECT measure AS "${heading}", MAX(mean) AS "Average",
  ${percentiles.join(',\n  ')}
FROM measures
WHERE value IS NOT NULL
GROUP BY position, measure
ORDER BY position`,
  });
}

const STATISTICS_HOW =
  'over the whole time range. Averages are sum over count; the two columns after a percentile bound the true one, and equal it where it is exact.';

const latencyTable = table({
  title: 'Latency over the range',
  description: `Each latency histogram that has observations, ${STATISTICS_HOW}`,
  queries: [
    statistics('Latency', {
      Request: REQUEST,
      'First token': FIRST_TOKEN,
      'Inter-token': INTER_TOKEN,
      'Per output token': PER_OUTPUT_TOKEN,
      Queue: QUEUE,
      Prefill: PREFILL,
      Decode: DECODE,
    }),
  ],
  unit: 's',
  empty: noObservations(REQUEST),
  overrides: widths({ Latency: 135 }),
});

function band(title: string, histogram: string, unit = 's'): Draft {
  const edge = {
    ...colour('purple'),
    'custom.lineWidth': 0,
    'custom.showPoints': 'never',
    'custom.hideFrom': { legend: true, tooltip: false, viz: false },
  };
  return timeseries({
    title: `${title} p99 and its bounds`,
    description:
      `The line is p99 of \`${histogram}\`, interpolated. The band is the bucket that holds it: the true value ` +
      'can be anywhere in the band. Where single requests cover the selection, the line is exact and has no band.',
    queries: [metric({ ...quantile(histogram, 0.99), bounds: true, legend: 'p{{percentile}} {{bound}}' })],
    unit,
    empty: noObservations(histogram),
    steps: COARSE,
    overrides: [
      matching(/^p99/, colour('purple')),
      named('p99 lower', edge),
      named('p99 upper', { ...edge, 'custom.fillBelowTo': 'p99 lower', 'custom.fillOpacity': 20 }),
    ],
  });
}

const latencyChart = (title: string, histogram: string, meaning: string): Draft =>
  distributionChart({ title, histogram, meaning });

export const latency: Section = {
  title: 'Latency',
  lines: [
    line(9, timeBreakdown, objectives),
    line(9, latencyTable),
    line(
      8,
      latencyChart('Inter-token latency', INTER_TOKEN, 'The gap between two outputs of a request.'),
      latencyChart('Time per output token', PER_OUTPUT_TOKEN, "Each request's mean gap between tokens."),
    ),
    line(
      7,
      latencyChart('Queue time', QUEUE, 'The wait before a request is first scheduled.'),
      latencyChart('Prefill time', PREFILL, 'From first being scheduled to the first token.'),
      latencyChart('Decode time', DECODE, 'From the first token to the last.'),
    ),
    line(7, band('First token', FIRST_TOKEN), band('Queue time', QUEUE), band('Request', REQUEST, WHOLE_SECONDS)),
  ],
};

function lengths(title: string, histogram: string): Draft {
  return heatmap({
    title,
    description: `Finished requests in each bucket of \`${histogram}\`, per step.`,
    queries: [metric({ metric: histogram, function: 'heatmap' })],
    empty: noSamples(histogram),
  });
}

const sizeChart = (title: string, histogram: string, meaning: string): Draft =>
  distributionChart({ title, histogram, meaning, unit: 'short' });

const sizeTable = table({
  title: 'Tokens over the range',
  description: `Each histogram of token counts that has observations, ${STATISTICS_HOW}`,
  queries: [
    statistics('Tokens', {
      Prompt: 'request_prompt_tokens',
      'Prompt computed': 'request_prefill_kv_computed_tokens',
      Output: 'request_generation_tokens',
      'Per step': 'iteration_tokens_total',
    }),
  ],
  empty: noSamples('request_prompt_tokens or request_generation_tokens'),
  overrides: widths({ Tokens: 145 }),
});

const stepRate = timeseries({
  title: 'Scheduler steps',
  description: 'The rate of `iteration_tokens_total_count`, summed over engines.',
  queries: [metric({ ...rate('iteration_tokens_total_count'), legend: 'steps' })],
  unit: PER_SECOND,
  steps: COARSE,
  empty: noSamples('iteration_tokens_total'),
});

export const sizes: Section = {
  title: 'Request sizes',
  lines: [
    line(8, lengths('Prompt length', 'request_prompt_tokens'), lengths('Output length', 'request_generation_tokens')),
    line(6, sizeTable),
    line(
      7,
      sizeChart('Prompt tokens per request', 'request_prompt_tokens', 'The prompts of finished requests.'),
      sizeChart('Output tokens per request', 'request_generation_tokens', 'The outputs of finished requests.'),
    ),
    line(
      7,
      sizeChart(
        'Longest output of a request',
        'request_max_num_generation_tokens',
        'The longest of the sequences that a request asked for.',
      ),
      sizeChart('Tokens per step', 'iteration_tokens_total', 'Prompt and generated tokens in a scheduler step.'),
      stepRate,
    ),
  ],
};
