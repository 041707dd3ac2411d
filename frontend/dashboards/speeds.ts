// The prefill and decode speed charts, each from the best source that the selected engines offer.
import {
  BRIDGE_SCRAPES,
  COARSE,
  DASHED,
  DISTRIBUTION_COLOURS,
  matching,
  noObservations,
  timeseries,
  TOKENS_PER_SECOND,
} from './panels';
import { ENGINE, increase, mean, type Metric, MODEL, overRange, quantile, sameKeys, sqlSeries } from './queries';
import { STEPS } from './variables';

const PREFILL_SPEED = `
WITH deltas AS (
  SELECT job_id, replica, name, timestamp_ms, previous_timestamp_ms, delta,
    -- Ray passes a worker's metrics on every 10 s, so they tell of work some time after its steps.
    CASE WHEN json_get(attributes_json, 'WorkerId') <> '' THEN 20000 ELSE 0 END AS delay_ms,
    MAX(CASE WHEN name = 'prompt_tokens_total' THEN timestamp_ms END)
      OVER (PARTITION BY job_id, replica ORDER BY timestamp_ms) AS before_ms,
    MIN(CASE WHEN name = 'prompt_tokens_total' THEN timestamp_ms END)
      OVER (PARTITION BY job_id, replica ORDER BY timestamp_ms DESC) AS after_ms
  FROM telemetry_deltas
  WHERE name IN ('prompt_tokens_total', 'time_to_first_token_seconds_sum',
      'request_prompt_tokens_sum', 'request_prefill_time_seconds_sum')
    AND $__conditionalAll(json_get(attributes_json, 'model_name') IN ($model), $model)
), scrapes AS (
  -- A scrape's rows are stamped up to a second apart, so each joins the nearest sample of prompt_tokens_total.
  SELECT job_id, replica,
    CASE WHEN after_ms IS NULL OR timestamp_ms - before_ms <= after_ms - timestamp_ms
      THEN before_ms ELSE after_ms END AS scrape_ms,
    MIN(previous_timestamp_ms - delay_ms) AS previous_ms,
    SUM(delta) FILTER (WHERE name = 'prompt_tokens_total') AS started_tokens,
    SUM(delta) FILTER (WHERE name = 'time_to_first_token_seconds_sum') AS first_token_seconds,
    SUM(delta) FILTER (WHERE name = 'request_prompt_tokens_sum') AS finished_tokens,
    SUM(delta) FILTER (WHERE name = 'request_prefill_time_seconds_sum') AS prefill_seconds
  FROM deltas
  WHERE timestamp_ms - before_ms <= 1000 OR after_ms - timestamp_ms <= 1000
  GROUP BY 1, 2, 3
  HAVING MAX(previous_timestamp_ms) - MIN(previous_timestamp_ms) <= 1000
), candidates AS (
  SELECT job_id, replica, timestamp_ms, timestamp_ms AS previous_ms, 'steps' AS source,
    CAST(prefill_tokens AS DOUBLE) AS tokens, elapsed_ms / 1000.0 AS seconds
  FROM scheduler_steps s
  WHERE elapsed_ms > 0 AND ${STEPS.ofModel}
  UNION ALL
  -- Prefill time is recorded when a request ends, so it goes with the prompts of the requests that ended.
  SELECT job_id, replica, scrape_ms AS timestamp_ms, previous_ms,
    CASE WHEN prefill_seconds IS NULL THEN 'first-token time, with queueing' ELSE 'prefill time' END AS source,
    CASE WHEN prefill_seconds IS NULL THEN started_tokens ELSE COALESCE(finished_tokens, started_tokens) END AS tokens,
    COALESCE(prefill_seconds, first_token_seconds) AS seconds
  FROM scrapes
), logged AS (
  SELECT COALESCE(job_id, '') AS job, replica, MIN(timestamp_ms) AS first_ms, MAX(timestamp_ms) AS last_ms
  FROM scheduler_steps s
  WHERE elapsed_ms > 0 AND ${STEPS.ofModel}
  GROUP BY 1, 2
), scraped AS (
  SELECT DISTINCT COALESCE(job_id, '') AS job, replica FROM engines WHERE $__conditionalAll(model_name IN ($model), $model)
), paired AS (
  SELECT COALESCE(l.job, m.job) AS job, COALESCE(l.replica, m.replica) AS replica, first_ms, last_ms,
    CASE WHEN m.replica IS NULL THEN 1 WHEN l.replica IS NULL THEN -1 ELSE 0 END AS spare_logs
  FROM logged l FULL JOIN scraped m ON l.job = m.job AND l.replica = m.replica
), spans AS (
  -- A log and the metrics don't always give an engine the same name. If a job has as many logs without metrics as
  -- engines without a log, they are taken for the same engines.
  SELECT job, replica AS engine,
    COALESCE(first_ms, CASE WHEN SUM(spare_logs) OVER same_job >= 0
      THEN MIN(CASE spare_logs WHEN 1 THEN first_ms END) OVER same_job END) AS first_step_ms,
    COALESCE(last_ms, CASE WHEN SUM(spare_logs) OVER same_job >= 0
      THEN MAX(CASE spare_logs WHEN 1 THEN last_ms END) OVER same_job END) AS last_step_ms
  FROM paired
  WINDOW same_job AS (PARTITION BY job)
), samples AS (
  SELECT timestamp_ms, previous_ms, source, tokens, seconds, first_step_ms, last_step_ms
  FROM candidates LEFT JOIN spans ON COALESCE(job_id, '') = job AND replica = engine
), speeds AS (
  SELECT $__timeGroup(timestamp_ms) AS time, source, SUM(tokens) / SUM(seconds) AS average,
    quantile_cont(tokens / seconds, 0.5) AS p50,
    quantile_cont(tokens / seconds, 0.9) AS p90,
    quantile_cont(tokens / seconds, 0.99) AS p99
  FROM samples
  WHERE tokens > 0 AND seconds > 0
    AND (source = 'steps' OR first_step_ms IS NULL OR timestamp_ms <= first_step_ms OR previous_ms > last_step_ms)
  GROUP BY 1, 2
)
SELECT time, source, statistic,
  CASE statistic WHEN 'average' THEN average WHEN 'p50' THEN p50 WHEN 'p90' THEN p90 ELSE p99 END AS speed
FROM speeds CROSS JOIN (VALUES ('average'), ('p50'), ('p90'), ('p99')) AS statistics (statistic)
ORDER BY source, statistic, time`;

export const prefillSpeed = timeseries({
  title: 'prefill_generate_speed_latency',
  description:
    'Prompt tokens per second of prefill. The average is total tokens over total time. Each engine uses the best ' +
    'source that it has at the time, and each source has its own lines:\n\n' +
    "- **steps**: each step's prefill tokens over its elapsed time, which includes any decoding in that step.\n" +
    "- **prefill time**: each scrape's prompt tokens over `request_prefill_time_seconds`.\n" +
    "- **first-token time**: each scrape's prompt tokens over `time_to_first_token_seconds`, which includes " +
    'queueing.\n\nThe last two count cached tokens, and their percentiles are of per-scrape means, not of requests.',
  queries: [
    sqlSeries({
      // The SQL doesn't read `first_token`: it is there for its notices, on Ray's estimated sums and on an empty range.
      with: { ...STEPS.with, first_token: { ...overRange(mean('time_to_first_token_seconds')), filters: [MODEL] } },
      filters: STEPS.filters,
      legend: '{{statistic}} ({{source}})',
      rawSql: PREFILL_SPEED,
    }),
  ],
  unit: TOKENS_PER_SECOND,
  empty: noObservations('time_to_first_token_seconds'),
  steps: 30,
  style: BRIDGE_SCRAPES,
  overrides: [...DISTRIBUTION_COLOURS, matching(/with queueing/, DASHED)],
});

const PER_REQUEST = 'request_time_per_output_token_seconds';
const PER_TOKEN = 'inter_token_latency_seconds';

/** The fastest requests have the shortest times, so p50, p90 and p99 of speed come from these. */
const shortestTimes = (histogram: string): Metric => ({ ...quantile(histogram, 0.5, 0.1, 0.01), bounds: true });

const DECODE_SPEED = `
WITH engines AS (
  SELECT r.value AS requests, t.value AS tokens
  FROM request_counts r FULL JOIN token_counts t ON ${sameKeys('r', 't', ENGINE)}
), coverage AS (
  SELECT COUNT(*) FILTER (WHERE tokens > 0 AND requests IS NULL) > 0 OR COALESCE(SUM(requests), 0) = 0 AS needs_tokens,
    COUNT(*) FILTER (WHERE requests > 0 AND tokens IS NULL) > 0 AS needs_requests
  FROM engines
), times AS (
  SELECT 'per request' AS source, time, quantile, bound, value FROM request_quantiles
  UNION ALL SELECT 'per request' AS source, time, '' AS quantile, '' AS bound, value FROM request_means
  UNION ALL SELECT 'per token' AS source, time, quantile, bound, value FROM token_quantiles
  UNION ALL SELECT 'per token' AS source, time, '' AS quantile, '' AS bound, value FROM token_means
), buckets AS (
  SELECT source, time, quantile,
    MAX(value) FILTER (WHERE bound = '') AS estimate,
    MAX(value) FILTER (WHERE bound = 'lower') AS lower_edge,
    MAX(value) FILTER (WHERE bound = 'upper' AND value < 1e300) AS upper_edge
  FROM times CROSS JOIN coverage
  WHERE CASE source WHEN 'per token' THEN needs_tokens ELSE needs_requests OR NOT needs_tokens END
  GROUP BY 1, 2, 3
)
SELECT time, source,
  concat(
    CASE quantile WHEN '0.5' THEN 'p50' WHEN '0.1' THEN 'p90' WHEN '0.01' THEN 'p99' ELSE 'average' END,
    CASE WHEN lower_edge = 0 THEN ' at least' WHEN lower_edge > 0 AND upper_edge IS NULL THEN ' at most' END
  ) AS statistic,
  1 / CASE WHEN lower_edge = 0 THEN upper_edge ELSE estimate END AS speed
FROM buckets
WHERE estimate > 0
ORDER BY source, statistic, time`;

export const decodeSpeed = timeseries({
  title: 'decode_generate_speed_latency',
  description:
    'Tokens per second that one request receives. Speed quantile q is 1 / quantile 1−q of the time per token, so ' +
    'p99 is the fastest line; the average is 1 / the mean time. "Per request" comes from ' +
    `\`${PER_REQUEST}\`. If a selected engine lacks that, all use \`${PER_TOKEN}\`, marked "per token".\n\n` +
    'In the first bucket only a bound is known, and it is drawn dashed as "at least". In the last it is "at most".',
  queries: [
    sqlSeries({
      with: {
        request_counts: overRange(increase(`${PER_REQUEST}_count`), ENGINE),
        request_means: mean(PER_REQUEST),
        request_quantiles: shortestTimes(PER_REQUEST),
        token_counts: overRange(increase(`${PER_TOKEN}_count`), ENGINE),
        token_means: mean(PER_TOKEN),
        token_quantiles: shortestTimes(PER_TOKEN),
      },
      legend: '{{statistic}} ({{source}})',
      rawSql: DECODE_SPEED,
    }),
  ],
  unit: TOKENS_PER_SECOND,
  empty: noObservations(PER_TOKEN),
  steps: COARSE,
  overrides: [...DISTRIBUTION_COLOURS, matching(/ at (least|most) /, DASHED)],
});
