// The two batch-size charts: every scheduler step, and the mean that snapshots allow.
import { LineInterpolation, VisibilityMode } from '@grafana/schema';
import { COARSE, colour, type Draft, matching, named, notForwarded, timeseries, trend } from './panels';
import { ENGINE, increase, sameKeys, sqlSeries, sqlTable } from './queries';
import { STEPS } from './variables';

const POINTS_PER_LINE = 1000;
/** With many engines each line gets fewer points, down to the minimum, so that none has to be left out. */
const POINTS_PER_PHASE = 10000;
const MIN_POINTS_PER_LINE = 20;

const BY_BATCH_ID = `
WITH logged AS (
  SELECT job_id, replica, timestamp_ms, step_index, prefill_requests, decode_requests,
    CASE WHEN step_index = 0 AND timestamp_ms - LAG(timestamp_ms) OVER by_time <= 1000
      THEN LAG(step_index) OVER by_time END AS interrupted_at
  FROM scheduler_steps s
  WHERE ${STEPS.ofModel}
  WINDOW by_time AS (PARTITION BY job_id, replica ORDER BY timestamp_ms, step_index)
), ordered AS (
  -- Log times have whole seconds. If an engine counts from 0 again without a pause, those steps end their second.
  SELECT job_id, replica, timestamp_ms, step_index, prefill_requests, decode_requests,
    step_index <= COALESCE(MAX(interrupted_at) OVER same_second, -1) AS counts_anew
  FROM logged
  WINDOW same_second AS (PARTITION BY job_id, replica ORDER BY timestamp_ms RANGE BETWEEN CURRENT ROW AND CURRENT ROW)
), advanced AS (
  SELECT *, step_index - LAG(step_index) OVER (
    PARTITION BY job_id, replica ORDER BY timestamp_ms, counts_anew, step_index) AS advance
  FROM ordered
), numbered AS (
  SELECT job_id, replica, step_index, advance, prefill_requests, decode_requests,
    SUM(CASE WHEN advance < 0 THEN 1 ELSE COALESCE(advance, 0) END) OVER so_far AS batch_id,
    SUM(CASE WHEN advance < 0 THEN 1 ELSE 0 END) OVER so_far AS restarts
  FROM advanced
  WINDOW so_far AS (
    PARTITION BY job_id, replica ORDER BY timestamp_ms, counts_anew, step_index ROWS UNBOUNDED PRECEDING)
), sized AS (
  SELECT *, 1 + MAX(batch_id) OVER () / LEAST(${POINTS_PER_LINE}, GREATEST(${MIN_POINTS_PER_LINE},
    ${POINTS_PER_PHASE} / SUM(CASE WHEN advance IS NULL THEN 1 ELSE 0 END) OVER ())) AS steps_per_point
  FROM numbered
), thinned AS (
  SELECT job_id, replica, restarts, steps_per_point, batch_id - batch_id % steps_per_point AS point,
    MAX(prefill_requests) AS prefill, MAX(decode_requests) AS decode
  FROM sized
  GROUP BY 1, 2, 3, 4, 5
)
SELECT point AS "Batch ID",
  concat(
    CASE WHEN MIN(job_id) OVER () <> MAX(job_id) OVER () THEN concat(job_id, ' ') END,
    replica, ' ', phase,
    CASE WHEN restarts > 0 THEN concat(' after restart ', restarts) END,
    CASE WHEN steps_per_point > 1 THEN concat(' (peak of ', steps_per_point, ')') END) AS series,
  CASE phase WHEN 'prefill' THEN prefill ELSE decode END AS requests,
  CASE WHEN steps_per_point > 1 THEN concat('Thinned: each point is the peak of ', steps_per_point,
    ' steps. Narrow the time range to see every step.') END AS __notice
FROM thinned CROSS JOIN (VALUES ('decode'), ('prefill')) AS phases (phase)
ORDER BY point, job_id, replica, restarts, phase`;

export const batchSizeById: Draft = {
  ...trend({
    title: 'Batch Size by Batch ID',
    description:
      'Requests in each scheduler step, prefill and decode, per engine, from `iteration` rows. The batch ID is the ' +
      "step's index, counted from 0 at the engine's first step in the time range, and on across restarts. " +
      `Beyond ${POINTS_PER_LINE} steps the chart is thinned: each point is the peak of the number of steps that ` +
      'the legend gives. Narrow the time range to see every step.',
    queries: [sqlTable({ with: STEPS.with, filters: STEPS.filters, rawSql: BY_BATCH_ID })],
    empty: 'No iteration rows in this time range. Run vLLM with --enable-logging-iteration-details and collect its log',
    width: 16,
    style: { lineWidth: 1, lineInterpolation: LineInterpolation.StepAfter, showPoints: VisibilityMode.Auto },
    overrides: [
      matching(/^Batch ID/, { displayName: 'Batch ID', unit: 'locale', 'custom.axisLabel': 'Batch ID' }),
      matching(/ prefill( after restart \d+)?( \(peak of \d+\))?$/, { 'custom.fillOpacity': 25 }),
    ],
  }),
  // The pivot gives the trend panel its one frame. It drops notices, which is why the legend also says "peak of".
  transformations: [
    {
      id: 'groupingToMatrix',
      options: { rowField: 'Batch ID', columnField: 'series', valueField: 'requests', emptyValue: 'null' },
    },
  ],
};

export const meanBatchSize = timeseries({
  title: 'Mean batch size',
  description:
    'Decoding requests per scheduler step, as a mean between scrapes: the increase of ' +
    '`inter_token_latency_seconds_count` over that of `iteration_tokens_total_count`, on the engines that report ' +
    'both. Snapshots show neither single batches nor requests in prefill.',
  queries: [
    sqlSeries({
      with: {
        decodes: { ...increase('inter_token_latency_seconds_count'), groupBy: ENGINE },
        iterations: { ...increase('iteration_tokens_total_count'), groupBy: ENGINE },
      },
      legend: 'mean decode batch',
      rawSql: `
SELECT i.time, SUM(d.value) / NULLIF(SUM(i.value), 0) AS mean_batch
FROM iterations i
JOIN decodes d ON ${sameKeys('d', 'i', ['time', ...ENGINE])}
WHERE d.value IS NOT NULL AND i.value IS NOT NULL
GROUP BY i.time`,
    }),
  ],
  empty: notForwarded('iteration_tokens_total'),
  steps: COARSE,
  overrides: [named('mean decode batch', colour('blue'))],
});
