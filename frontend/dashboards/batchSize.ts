// The two batch-size charts: every scheduler step, and the mean that snapshots allow.
import { LineInterpolation, VisibilityMode } from '@grafana/schema';
import { COARSE, colour, matching, named, noSamples, timeseries, trend } from './panels';
import { chart } from './queries';

export const batchSizeById = trend({
  title: 'Batch Size by Batch ID',
  description:
    'Requests in each scheduler step, prefill and decode, per engine, from `iteration` rows. The batch ID is the ' +
    "step's index, counted from 0 at the engine's first step in the time range, and on across restarts. " +
    'With many steps the chart is thinned: each point is the peak of the number of steps that the legend gives. ' +
    'Narrow the time range to see every step.',
  queries: [chart('batch_size')],
  empty: noSamples('scheduler steps'),
  width: 16,
  counts: 'Requests',
  style: { lineWidth: 1, lineInterpolation: LineInterpolation.StepAfter, showPoints: VisibilityMode.Auto },
  overrides: [
    named('Batch ID', { unit: 'locale', 'custom.axisLabel': 'Batch ID' }),
    matching(/ prefill( after restart \d+)?( \(peak of \d+\))?$/, { 'custom.fillOpacity': 25 }),
  ],
});

export const meanBatchSize = timeseries({
  title: 'Mean batch size',
  description:
    'Decoding requests per scheduler step, as a mean between scrapes: the increase of ' +
    '`inter_token_latency_seconds_count` over that of `iteration_tokens_total_count`, on the engines that report ' +
    'both. Snapshots show neither single batches nor requests in prefill.',
  queries: [chart('mean_batch_size')],
  counts: 'Requests',
  empty: noSamples('iteration_tokens_total'),
  steps: COARSE,
  overrides: [named('mean decode batch', colour('blue'))],
});
