# Saved queries of the first release, and the rows that `gpx_finelog query --format json` must give for them.
# The rows are worked out from the inputs, which hold these scrapes. Replica 1 restarts before its third.
#
#                              0 s    30 s   60 s   90 s   |  0 s    30 s   60 s   90 s
#                              replica 0/e0                |  replica 1/e1
#   generation_tokens_total    100    400    1000   1300   |  500    800    60     510
#   prompt_tokens_total        0      200    400    600    |  1000   1200   100    300
#   request_success_total      1      5      9      11     |  4      8      1      3
#   num_requests_running       2      4      6      2      |  1      5      0      1
#   num_requests_waiting       0      1      0      0      |  0      0      0      0
#
# Without the restart's scrape, time_to_first_token_seconds gains these observations:
#
#                     0 to 0.5   to 1   to 2   more   sum
#   first minute      2          4      2      0      6.5
#   second minute     0          4      3      1      10.5

from: &first 1785254400000
second: &second 1785254460000
to: 1785254520000
step: 1m

# The series that a later import continues, with its last sample in the store.
continued:
  job: /released/chat
  replica: '0'
  series: vllm:generation_tokens_total{engine="0",model_name="tiny"}
  value: 1300

cases:
  rate:
    query: {refId: A, queryType: metric, metric: generation_tokens_total, function: rate}
    # The first minute has 300 + 600 + 300 tokens. In the second, the rate of 300 + 450 in 30 s lasts to the end.
    rows: [{time: *first, value: 20}, {time: *second, value: 25}]

  increase by replica, with a legend:
    query: {queryType: metric, metric: generation_tokens_total, function: increase, groupBy: [replica], legend: 'on {{replica}}'}
    rows:
      - {time: *first, labels: {replica: 0/e0}, value: 300}
      - {time: *second, labels: {replica: 0/e0}, value: 900}
      - {time: *first, labels: {replica: 1/e1}, value: 300}
      - {time: *second, labels: {replica: 1/e1}, value: 450}
    legends: [on 0/e0, on 1/e1]

  cumulative increase:
    query: {queryType: metric, metric: generation_tokens_total, function: increase, cumulative: true}
    rows: [{time: *first, value: 600}, {time: *second, value: 1950}]

  lifetime:
    query: {queryType: metric, metric: generation_tokens_total, function: lifetime, instant: true}
    # That is 1300, and 800 + 510.
    rows: [{value: 2610}]

  average of a gauge's sum:
    query: {queryType: metric, metric: num_requests_running, function: avg, aggregation: sum}
    # The sum is 9, 6, 3 and 3 in the four half minutes.
    rows: [{time: *first, value: 7.5}, {time: *second, value: 3}]

  peak of a gauge's sum:
    query: {queryType: metric, metric: num_requests_running, function: max, aggregation: sum, instant: true}
    rows: [{value: 9}]

  average of all samples:
    query: {queryType: metric, metric: num_requests_running, function: avg, aggregation: avg, instant: true}
    rows: [{value: 2.625}]

  lowest of the busier replica:
    query: {queryType: metric, metric: num_requests_running, function: min, aggregation: max, instant: true}
    rows: [{value: 2}]

  last of the idler replica:
    query: {queryType: metric, metric: num_requests_running, function: last, aggregation: min, instant: true}
    rows: [{value: 1}]

  quantile with bounds:
    query: {queryType: metric, metric: time_to_first_token_seconds, function: quantile, quantiles: [0.4], bounds: true, instant: true}
    # Rank 6.4 of 16 lies 4.4 into the 8 observations between 0.5 and 1.
    rows:
      - {labels: {quantile: '0.4'}, value: 0.775}
      - {labels: {quantile: '0.4', bound: lower}, value: 0.5}
      - {labels: {quantile: '0.4', bound: upper}, value: 1}

  mean:
    query: {queryType: metric, metric: time_to_first_token_seconds, function: mean}
    rows: [{time: *first, value: 0.8125}, {time: *second, value: 1.3125}]

  share below:
    query: {queryType: metric, metric: time_to_first_token_seconds, function: share_below, threshold: 1}
    rows: [{time: *first, value: 0.75}, {time: *second, value: 0.5}]

  heatmap:
    query: {queryType: metric, metric: time_to_first_token_seconds, function: heatmap, instant: true}
    rows:
      - {labels: {le: '0.5'}, value: 2}
      - {labels: {le: '1'}, value: 8}
      - {labels: {le: '2'}, value: 5}
      - {labels: {le: +Inf}, value: 1}

  filter =:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '=', value: 0/e0}]}
    rows: [{value: 1200}]

  filter !=:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '!=', value: 0/e0}]}
    rows: [{value: 750}]

  filter =~:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '=~', value: '1/.*|0'}]}
    rows: [{value: 750}]

  filter !~:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '!~', value: '1/.*|0'}]}
    rows: [{value: 1200}]

  filter =|:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '=|', values: [1/e1, 2/e2]}]}
    rows: [{value: 750}]

  filter !=|:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '!=|', values: [1/e1, 2/e2]}]}
    rows: [{value: 1200}]

  filter =| with a single value:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: replica, operator: '=|', value: 1/e1}]}
    rows: [{value: 750}]

  filter on All:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: job_id, operator: '=|', values: [$__all]}, {key: replica, operator: '=~', value: $__all}]}
    rows: [{value: 1950}]

  filter with a number and no operator:
    query: {metric: generation_tokens_total, function: increase, instant: true, filters: [{key: engine, value: 1}]}
    rows: [{value: 750}]

  ad hoc filter and another spelling:
    query: {metric: 'vllm:generation_tokens_total', function: increase, instant: true, adHocFilters: [{key: engine, operator: '=', value: '0'}]}
    rows: [{value: 1200}]

  nothing but a histogram's name:
    query: {metric: time_to_first_token_seconds, instant: true}
    # Ranks 8 and 14.4 of 16 are interpolated. Rank 15.84 is in +Inf, which gives the highest finite bound.
    rows:
      - {labels: {quantile: '0.5'}, value: 0.875}
      - {labels: {quantile: '0.9'}, value: 1.88}
      - {labels: {quantile: '0.99'}, value: 2}

  threshold as text:
    query: {metric: time_to_first_token_seconds, function: share_below, threshold: ' 2 ', instant: true}
    rows: [{value: 0.9375}]

  cleared fields, and those that Grafana adds:
    query:
      {queryType: null, metric: num_requests_running, function: null, aggregation: null, quantiles: null, threshold: '',
       bounds: null, cumulative: null, filters: null, adHocFilters: null, groupBy: null, instant: null, legend: null,
       refId: A, hide: false, datasource: {type: finelog-vllm-datasource, uid: finelog}, intervalMs: 60000, maxDataPoints: 1500}
    rows: [{time: *first, value: 7.5}, {time: *second, value: 3}]

  label values:
    query: {queryType: label_values, key: engine}
    rows: [{value: '0'}, {value: '1'}]

  label values of a metric:
    query: {queryType: label_values, key: replica, metric: num_requests_running, filters: [{key: engine, operator: '=', value: '1'}]}
    rows: [{value: 1/e1}]

  metric names:
    query: {queryType: metric_names, filters: [{key: engine, operator: '=', value: '1'}]}
    rows:
      - {value: generation_tokens_total}
      - {value: num_requests_running}
      - {value: num_requests_waiting}
      - {value: prompt_tokens_total}
      - {value: request_success_total}
      - {value: time_to_first_token_seconds}

  diagnosis:
    query: {queryType: diagnose, filters: [{key: job_id, operator: '=', value: /released/chat}]}
    rows: [{finding: restarts, severity: warning}]

  stored rows, without a query type:
    query:
      rawSql: >-
        SELECT job_id, json_get(attributes_json, 'engine') AS engine, MAX(value) AS top, COUNT(*) AS samples
        FROM "telemetry_v1.vllm" WHERE name = 'generation_tokens_total' AND $__timeFilter(timestamp_ms) GROUP BY 1, 2
    rows:
      - {job_id: /released/chat, engine: '0', top: 1300, samples: 4}
      - {job_id: /released/chat, engine: '1', top: 800, samples: 4}

  telemetry_deltas as a time series:
    query:
      queryType: sql
      format: time_series
      filters: [{key: replica, operator: '=', value: 1/e1}]
      rawSql: >-
        SELECT $__timeGroup(timestamp_ms) AS time, replica, SUM(delta) AS delta, SUM(increment) AS increment
        FROM telemetry_deltas WHERE name = 'generation_tokens_total' GROUP BY 1, 2
    rows:
      - {time: *first, replica: 1/e1, delta: 300, increment: 800}
      - {time: *second, replica: 1/e1, delta: 450, increment: 510}

  telemetry_deltas over another range, with ad hoc filters:
    query:
      queryType: sql
      format: table
      adHocFilters: [{key: replica, operator: '=', value: 0/e0}]
      rawSql: >-
        SELECT timestamp_ms, previous_timestamp_ms, value, delta, le, sample_type, "cluster", service
        FROM telemetry_deltas($__timeFrom + 60000, $__timeTo - 30000, 60000)
        WHERE name = 'time_to_first_token_seconds_bucket' AND le = 2 AND $__adHocFilters
    rows:
      - {timestamp_ms: *second, previous_timestamp_ms: 1785254430000, value: 9, delta: 4, le: 2, sample_type: component,
         cluster: local, service: vllm}

  scheduler_steps:
    query:
      queryType: sql
      rawSql: >-
        SELECT timestamp_ms, replica, step_index, prefill_requests, prefill_tokens, decode_requests, decode_tokens, elapsed_ms
        FROM scheduler_steps WHERE step_index > 0
    rows:
      - {timestamp_ms: 1785254410000, replica: 0/e0, step_index: 1, prefill_requests: 1, prefill_tokens: 50,
         decode_requests: 2, decode_tokens: 2, elapsed_ms: 25}
      - {timestamp_ms: 1785254470000, replica: 0/e0, step_index: 2, prefill_requests: 0, prefill_tokens: 0,
         decode_requests: 3, decode_tokens: 3, elapsed_ms: 10.25}

  the other macros:
    query:
      queryType: sql
      rawSql: >-
        SELECT $__interval_ms AS step, $__interval = INTERVAL '1 minute' AS is_minute,
          $__timeGroup($__timeTo - 1, '30s') AS last_half,
          $__conditionalAll(FALSE, $__all) AS with_all, $__conditionalAll(FALSE, 'one') AS with_one
    rows: [{step: 60000, is_minute: true, last_half: 1785254490000, with_all: true, with_one: false}]

  # The rest are panels of the released dashboards, with their variables filled in.
  Request Status:
    query:
      refId: A
      queryType: sql
      format: time_series
      with:
        running: {metric: num_requests_running, function: avg, aggregation: sum}
        waiting: {metric: num_requests_waiting, function: avg, aggregation: sum}
        swapped: {metric: num_requests_swapped, function: avg, aggregation: sum}
      legend: '{{series}}'
      rawSql: |-
        SELECT time, 'running' AS series, value FROM running
        UNION ALL
        SELECT time, 'waiting' AS series, value FROM waiting
        UNION ALL
        SELECT time, 'swapped' AS series, value FROM swapped
      filters:
      - key: cluster
        operator: =|
        values: [$__all]
      - key: job_id
        operator: =|
        values: [/released/chat]
      - key: model_name
        operator: =|
        values: [tiny]
      - key: replica
        operator: =|
        values: [$__all]
    rows:
      - {time: *first, series: running, value: 7.5}
      - {time: *second, series: running, value: 3}
      - {time: *first, series: waiting, value: 0.5}
      - {time: *second, series: waiting, value: 0}
    legends: [running, waiting]

  Batch Size by Batch ID:
    query:
      refId: A
      queryType: sql
      format: table
      with:
        engines:
          metric: num_requests_running
          function: avg
          aggregation: sum
          instant: true
          groupBy: [job_id, replica, model_name]
      filters:
      - key: cluster
        operator: =|
        values: [$__all]
      - key: job_id
        operator: =|
        values: [/released/chat]
      - key: replica
        operator: =|
        values: [$__all]
      rawSql: |-
        WITH logged AS (
          SELECT job_id, replica, timestamp_ms, step_index, prefill_requests, decode_requests,
            CASE WHEN step_index = 0 AND timestamp_ms - LAG(timestamp_ms) OVER by_time <= 1000
              THEN LAG(step_index) OVER by_time END AS interrupted_at
          FROM scheduler_steps s
          WHERE $__conditionalAll(
            EXISTS (SELECT 1 FROM engines e WHERE e.job_id = s.job_id AND e.replica = s.replica AND e.model_name IN ('tiny'))
            OR s.job_id IN (SELECT job_id FROM engines GROUP BY job_id HAVING bool_and(model_name IN ('tiny'))), 'tiny')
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
          SELECT *, 1 + MAX(batch_id) OVER () / LEAST(1000, GREATEST(20,
            10000 / SUM(CASE WHEN advance IS NULL THEN 1 ELSE 0 END) OVER ())) AS steps_per_point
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
        ORDER BY point, job_id, replica, restarts, phase
    rows:
      - {Batch ID: 0, series: 0/e0 prefill, requests: 2}
      - {Batch ID: 0, series: 0/e0 decode, requests: 0}
      - {Batch ID: 1, series: 0/e0 prefill, requests: 1}
      - {Batch ID: 1, series: 0/e0 decode, requests: 2}
      - {Batch ID: 2, series: 0/e0 prefill, requests: 0}
      - {Batch ID: 2, series: 0/e0 decode, requests: 3}

  Usage by model:
    query:
      refId: A
      queryType: sql
      format: table
      with:
        requests:
          metric: request_success_total
          function: increase
          instant: true
          groupBy: [model_name]
        prompt:
          metric: prompt_tokens_total
          function: increase
          instant: true
          groupBy: [model_name]
        generated:
          metric: generation_tokens_total
          function: increase
          instant: true
          groupBy: [model_name]
        rates:
          metric: generation_tokens_total
          function: rate
          groupBy: [model_name]
      rawSql: |-
        WITH models AS (SELECT model_name, MAX(value) AS peak FROM rates GROUP BY model_name)
        SELECT models.model_name AS "Model", requests.value AS "Requests",
          requests.value / NULLIF(SUM(requests.value) OVER (), 0) AS "Share",
          prompt.value AS "Tokens in", generated.value AS "Tokens out",
          prompt.value + generated.value AS "All tokens",
          prompt.value / NULLIF(generated.value, 0) AS "In : out",
          prompt.value / NULLIF(requests.value, 0) AS "In / request",
          generated.value / NULLIF(requests.value, 0) AS "Out / request",
          (prompt.value + generated.value) / NULLIF(requests.value, 0) AS "All / request",
          peak AS "Peak out"
        FROM models
        LEFT JOIN requests ON requests.model_name = models.model_name
        LEFT JOIN prompt ON prompt.model_name = models.model_name
        LEFT JOIN generated ON generated.model_name = models.model_name
        ORDER BY "All tokens" DESC NULLS LAST, "Model"
      filters:
      - key: cluster
        operator: =|
        values: [$__all]
      - key: model_name
        operator: =|
        values: [tiny]
    # The peak is the second minute's rate.
    rows:
      - {Model: tiny, Requests: 16, Share: 1, Tokens in: 1000, Tokens out: 1950, All tokens: 2950, 'In : out': 0.512820512821,
         In / request: 62.5, Out / request: 121.875, All / request: 184.375, Peak out: 25}
