// "vLLM compare": a serve against a baseline, on the time since each began.
import { dashboard, line } from './layout';
import {
  colour,
  type Draft,
  HIDDEN_COLUMN,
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
import { chart, CLUSTER, JOB, level, mean, type Metric, peak, quantile, rate } from './queries';
import { settingsTable } from './settings';
import { adHoc, cluster, datasource, HEARTBEAT, jobs } from './variables';

const baseline = '$baseline';

const differences = table({
  title: 'Differences',
  description:
    'Both serves over the part of the time range in which they ran. A percentile is exact, or has the bounds of ' +
    'the true value after it. "Change" is the difference as a share of the baseline. It is left out where two ' +
    'estimates come from one bucket, or two figures from different sources.',
  queries: [{ queryType: 'summary', baseline }],
  empty: noSamples(HEARTBEAT),
  width: 14,
  overrides: [
    matching(/^(measure|unit|(serve|baseline)(_lower|_upper)?)$/, HIDDEN_COLUMN),
    ...widths({ title: 180, change: 85 }),
    named('serve_text', { 'custom.minWidth': 200 }),
    named('baseline_text', { 'custom.minWidth': 200 }),
    named('change', { unit: SHARE, decimals: 1 }),
  ],
});

function sinceStart(title: string, how: string, query: Metric, unit?: string): Draft {
  return trend({
    title,
    description: `${how} \`${query.metric}\`, against the time since each serve's first step in the time range.`,
    queries: [{ ...chart('since_start'), ...query, baseline }],
    unit,
    empty: noSamples(query.metric),
    // The range is usually much longer than either serve.
    steps: 360,
    overrides: [
      named('minutes', { displayName: 'Since start', unit: 'suffix:min', 'custom.axisLabel': 'Since start' }),
      named('serve', colour('blue')),
      named('baseline', colour('orange')),
    ],
  });
}

const INTERPOLATED = 'From single requests where they cover a serve, else interpolated within the buckets of';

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
  selection: [CLUSTER, JOB],
  sections: [
    {
      beside: differences,
      lines: [
        line(10, sinceStart('Generated tokens', 'The rate of', rate('generation_tokens_total'), TOKENS_PER_SECOND)),
        line(9, sinceStart('First token p99', INTERPOLATED, quantile('time_to_first_token_seconds', 0.99), 's')),
        line(
          9,
          sinceStart(
            'Mean time per output token',
            'Sum over count of',
            mean('request_time_per_output_token_seconds'),
            's',
          ),
        ),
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
        line(9, settingsTable(baseline)),
      ],
    },
  ],
});
