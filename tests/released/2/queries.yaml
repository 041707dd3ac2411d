# The query types and fields that the second release added, and the rows that `gpx_finelog query --format json` must give.
# The rows are worked out from the inputs. Two jobs have the scrapes of version 1's replicas:
#
#                              0 s    30 s   60 s   90 s   |  0 s    30 s   60 s   90 s
#                              /released/chat              |  /released/old
#   generation_tokens_total    100    400    1000   1300   |  500    800    60     510
#   num_requests_running       2      4      6      2      |  1      5      0      1
#
# /released/logged has only two status lines. /released/bench has only these requests, and a fifth that failed:
#
#   prompt tokens      100   200   300   400
#   first token, s     1     2     3     4
#   per token, s       1     2     1     3
#   latency, s         3     6     5     10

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

jobs:
  - &chat [{key: job_id, operator: '=', value: /released/chat}]
  - &logged [{key: job_id, operator: '=', value: /released/logged}]
  - &bench [{key: job_id, operator: '=', value: /released/bench}]

cases:
  promql, with a legend and a least step:
    query: {queryType: promql, expr: 'sum by (job_id) (vllm:num_requests_running{job_id="/released/old"})', legend: 'of {{job_id}}', minStep: 2m}
    # No step is at 60 s, and the series is stale at 120 s, when its next scrape was due.
    rows: [{time: *first, labels: {job_id: /released/old}, value: 1}]
    legends: [of /released/old]

  instant promql without a type, narrowed by filters:
    query: {expr: 'max(max_over_time(vllm:num_requests_running[$__range]))', instant: true, filters: *chat}
    rows: [{value: 6}]

  promql as a table:
    query: {queryType: promql, expr: 'max by (job_id) (max_over_time(vllm:num_requests_running[5m]))', instant: true, resultFormat: table}
    rows: [{job_id: /released/chat, Value: 6}, {job_id: /released/old, Value: 5}]

  total:
    query: {metric: generation_tokens_total, function: total, instant: true, filters: [{key: job_id, value: /released/old}]}
    # That is 300 before the restart, and 60 + 450 after it.
    rows: [{value: 810}]

  a named table:
    query: {metric: num_requests_running, function: max, instant: true, table: telemetry_v1.vllm, filters: *chat}
    rows: [{value: 6}]

  exact quantile:
    query: {metric: e2e_request_latency_seconds, quantiles: [0.5], basis: requests, instant: true, filters: *bench}
    rows: [{value: 5.5}]

  summary of requests:
    query: {queryType: summary, measures: [failed_requests, prompt_tokens, first_token_mean], groupBy: [job_id], filters: *bench}
    rows: [{job_id: /released/bench, failed_requests: 1, prompt_tokens: 1000, first_token_mean: 2.5}]

  summary against a baseline:
    query: {queryType: summary, measures: [generated_tokens], baseline: /released/old, filters: *chat}
    rows: [{measure: generated_tokens, serve: 1200, baseline: 810}]

  settings:
    query: {queryType: chart, chart: settings, baseline: /released/old, filters: *chat}
    rows: [{setting: max_num_seqs, serve: '64', baseline: '8'}]

  goodput:
    query: {queryType: chart, chart: goodput_share, firstTokenLimit: 3.5, perTokenLimit: '1.5', instant: true, filters: *bench}
    # The first and the third of five.
    rows: [{value: 0.4}]

  a chart from status lines:
    query: {queryType: chart, chart: request_status, filters: *logged}
    rows:
      - {time: *first, labels: {state: running, source: log}, value: 7}
      - {time: *first, labels: {state: waiting, source: log}, value: 2}

  the view of requests:
    query: {queryType: sql, rawSql: 'SELECT COUNT(*) AS n, SUM(latency_s) FILTER (WHERE error IS NULL) AS seconds FROM requests'}
    rows: [{n: 5, seconds: 24}]

  a search of the log:
    query: {queryType: logs, search: TOKENIZER, filters: *chat}
    rows: [{time: 1785254480000, severity: warning}]

  the last line that matches:
    query: {queryType: logs, regex: 'Iteration\([0-9]\)', limit: 1, filters: *chat}
    rows: [{time: 1785254470000, severity: info}]

  the volume of the log:
    query: {queryType: logs, volume: true, search: iteration, filters: *chat}
    rows: [{time: *first, labels: {level: info}, value: 2}, {time: *second, labels: {level: info}, value: 1}]
