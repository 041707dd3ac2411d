// "vLLM requests": what only single requests can show.
import { GraphDrawStyle, VisibilityMode } from '@grafana/schema';
import type { ChartName } from '../src/query';
import { dashboard, line } from './layout';
import {
  COARSE,
  colour,
  type Draft,
  matching,
  named,
  noSamples,
  SHARE,
  stat,
  table,
  timeseries,
  TOKENS_PER_SECOND,
  trend,
  WHOLE_SECONDS,
  widths,
} from './panels';
import { chart, oneOf, type Query, summary } from './queries';
import { observer, REQUESTS_VARIABLES, SERVE_SELECTION, typed } from './variables';

const empty = noSamples('single requests');

const limited = (name: ChartName): Query => ({
  ...chart(name),
  firstTokenLimit: '$first_token_limit',
  perTokenLimit: '$per_token_limit',
});

const GOOD = 'A request is good if it did not fail, and met both limits above: on its first token, and per token.';

const tiles = [
  stat({
    title: 'Requests',
    description: 'The requests that finished in the time range.',
    queries: [summary(['service'], 'requests')],
    empty: 'None',
  }),
  stat({
    title: 'Failed',
    description: 'The requests that failed. vLLM sends no span for one, so usually only a client knows of them.',
    queries: [summary(['service'], 'failed_requests')],
    empty: 'Not known',
  }),
  stat({
    title: 'Within limits',
    description: `The share of good requests over the time range. ${GOOD}`,
    queries: [{ ...limited('goodput_share'), instant: true }],
    unit: SHARE,
    empty: 'No requests',
  }),
  stat({
    title: 'Goodput',
    description: `Good requests per second, over the time in which requests were served. ${GOOD}`,
    queries: [{ ...limited('goodput_rate'), instant: true }],
    unit: 'reqps',
    empty: 'No requests',
  }),
];

const slowest = table({
  title: 'Slowest requests',
  description:
    'The 50 requests with the highest latency, with their phases. A client knows neither the queue nor the prefill. ' +
    'Failed requests are left out.',
  queries: [chart('slowest_requests')],
  empty,
  overrides: [
    matching(/^(Queue|Prefill|First token|Per token)$/, { unit: 's' }),
    matching(/^(Latency|Decode)$/, { unit: WHOLE_SECONDS }),
    named('request_id', { 'custom.minWidth': 200 }),
    ...widths({
      time: 205,
      latency_s: 80,
      queue_s: 80,
      prefill_s: 80,
      decode_s: 80,
      prompt_tokens: 80,
      output_tokens: 80,
    }),
  ],
});

const SCATTER = { drawStyle: GraphDrawStyle.Points, showPoints: VisibilityMode.Always, pointSize: 3 };
const SCATTER_COLOURS = [named('latency_s', colour('blue')), named('first_token_s', colour('orange'))];

function scatter(panel: typeof trend, title: string, name: ChartName, axis?: string): Draft {
  return panel({
    title,
    description: 'A point for each request. Of many, a sample is drawn, together with the slowest.',
    queries: [chart(name)],
    unit: WHOLE_SECONDS,
    empty,
    style: SCATTER,
    overrides: [...SCATTER_COLOURS, ...(axis ? [named(axis, { unit: 'short', 'custom.axisLabel': axis })] : [])],
  });
}

const goodputShare = timeseries({
  title: 'Share within limits',
  description: `The share of good requests among those that ended in each step. ${GOOD}`,
  queries: [limited('goodput_share')],
  unit: SHARE,
  empty,
  steps: COARSE,
  overrides: [named('within limits', colour('green'))],
});

const goodputRate = timeseries({
  title: 'Good requests',
  description: `The good requests that ended in each step, per second. ${GOOD}`,
  queries: [limited('goodput_rate')],
  unit: 'reqps',
  empty,
  steps: COARSE,
  means: true,
  overrides: [named('good requests', colour('green'))],
});

const LEVELS =
  'Requests are grouped by how many were in flight beside them, in the whole selection. A level needs 10 requests.';

const curve: Draft = {
  ...trend({
    title: 'Latency against throughput',
    description: `A point for each level of concurrency, which the table below names. ${LEVELS}`,
    queries: [chart('concurrency')],
    unit: WHOLE_SECONDS,
    empty,
    style: { drawStyle: GraphDrawStyle.Points, showPoints: VisibilityMode.Always, pointSize: 8 },
    overrides: [named('output_token_rate', { unit: TOKENS_PER_SECOND, 'custom.axisLabel': 'Output throughput' })],
  }),
  transformations: [
    {
      id: 'filterFieldsByName',
      options: { include: { names: ['Output throughput', 'Latency, p50', 'Latency, p90'] } },
    },
    { id: 'sortBy', options: { sort: [{ field: 'Output throughput' }] } },
  ],
};

const levels = table({
  title: 'By concurrency',
  description: `${LEVELS} It is within the limits if 90% of its requests are good. ${GOOD}`,
  queries: [limited('concurrency')],
  empty,
  overrides: [
    matching(/, p\d+$/, { unit: 's', 'custom.minWidth': 125 }),
    named('concurrency', { decimals: 0 }),
    named('goodput_share', { unit: SHARE, decimals: 0 }),
    named('output_token_rate', { unit: TOKENS_PER_SECOND, 'custom.minWidth': 145 }),
    named('request_rate', { unit: 'reqps', 'custom.minWidth': 110 }),
    ...widths({ concurrency: 80, verdict: 165, goodput_share: 70, requests: 90 }),
  ],
});

const outside = table({
  title: 'Time outside the engine',
  description:
    "The client's mean less the server's, of the same requests: the network, a router or proxy, and the client " +
    'itself. It needs the records of both observers.',
  queries: [chart('outside_engine')],
  unit: 's',
  empty: noSamples('requests that both observers saw'),
  overrides: [named('measure', { 'custom.minWidth': 125 }), named('outside_s', { 'custom.minWidth': 150 })],
});

export const requests = dashboard('requests', {
  description: "A vLLM serve's single requests: the slowest, goodput, and the highest load within latency limits.",
  from: 'now-1h',
  variables: [
    ...REQUESTS_VARIABLES,
    observer,
    typed('first_token_limit', 'First token within (s)', 1),
    typed('per_token_limit', 'Per token within (s)', 0.05),
  ],
  selection: [...SERVE_SELECTION, oneOf('observer', '$observer')],
  sections: [
    { lines: [line(3, ...tiles), line(9, slowest)] },
    {
      title: 'Latency',
      lines: [
        line(
          9,
          scatter(timeseries, 'Against time', 'latency_by_time'),
          scatter(trend, 'Against prompt length', 'latency_by_prompt', 'Prompt tokens'),
          scatter(trend, 'Against output length', 'latency_by_output', 'Output tokens'),
        ),
      ],
    },
    { title: 'Goodput', lines: [line(8, goodputShare, goodputRate, curve), line(10, levels)] },
    { title: 'Client and server', lines: [line(5, outside)] },
  ],
});
