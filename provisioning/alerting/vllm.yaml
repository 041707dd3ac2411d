# Example alert rules, all paused. Query A gives one number per serve or replica, and B holds the threshold.
# Grafana expands no environment variables in a query's model or in annotations, so `$` needs no escaping there.
apiVersion: 1

groups:
  - name: vLLM
    orgId: 1
    folder: vLLM
    interval: 1m
    rules:
      # Seconds. At a bucket bound, such as 5, the comparison is exact although p99 is interpolated.
      - uid: finelog-vllm-first-token
        title: vLLM first-token p99 is high
        isPaused: true
        condition: B
        for: 5m
        noDataState: OK
        execErrState: Error
        annotations:
          summary: '{{ $labels.job_id }}: first-token p99 is about {{ printf "%.1f" $values.A.Value }} s'
        data:
          - refId: A
            datasourceUid: finelog
            queryType: metric
            relativeTimeRange: { from: 600, to: 0 }
            model:
              refId: A
              queryType: metric
              metric: time_to_first_token_seconds
              function: quantile
              quantiles: [0.99]
              groupBy: [cluster, job_id]
              instant: true
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions: [{ evaluator: { type: gt, params: [5] } }]

      # Preemptions on a replica whose KV cache was at least 80% full on average.
      - uid: finelog-vllm-kv-pressure
        title: vLLM is preempting requests for lack of KV cache
        isPaused: true
        condition: B
        for: 5m
        noDataState: OK
        execErrState: Error
        annotations:
          summary: '{{ $labels.job_id }} {{ $labels.replica }}: {{ printf "%.0f" $values.A.Value }} preemptions in 10 minutes'
        data:
          - refId: A
            datasourceUid: finelog
            queryType: sql
            relativeTimeRange: { from: 600, to: 0 }
            model:
              refId: A
              queryType: sql
              format: time_series
              with:
                kv:
                  metric: kv_cache_usage_perc
                  function: avg
                  aggregation: avg
                  groupBy: [job_id, replica]
                  instant: true
                preemptions:
                  metric: num_preemptions_total
                  function: increase
                  groupBy: [job_id, replica]
                  instant: true
              rawSql: |
                SELECT kv.job_id, kv.replica,
                  CASE WHEN kv.value >= 0.8 THEN COALESCE(p.value, 0) ELSE 0 END AS preemptions
                FROM kv LEFT JOIN preemptions p ON p.job_id = kv.job_id AND p.replica = kv.replica
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions: [{ evaluator: { type: gt, params: [0] } }]

      # Requests per minute: the slope of a line fitted to the last 15 minutes of the queue.
      - uid: finelog-vllm-growing-queue
        title: vLLM queue keeps growing
        isPaused: true
        condition: B
        for: 10m
        noDataState: OK
        execErrState: Error
        annotations:
          summary: '{{ $labels.job_id }}: the queue grows by {{ printf "%.1f" $values.A.Value }} requests a minute'
        data:
          - refId: A
            datasourceUid: finelog
            queryType: sql
            relativeTimeRange: { from: 900, to: 0 }
            model:
              refId: A
              queryType: sql
              format: time_series
              intervalMs: 60000
              with:
                waiting:
                  metric: num_requests_waiting
                  function: avg
                  aggregation: sum
                  groupBy: [cluster, job_id]
              rawSql: |
                SELECT "cluster", job_id, regr_slope(value, (time - $__timeFrom) / 60000.0) AS requests_per_minute
                FROM waiting
                GROUP BY 1, 2
                HAVING COUNT(value) >= 5
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions: [{ evaluator: { type: gt, params: [1] } }]

      # Seconds for which a replica has had requests and made no token, by the rule of the finding `stalled`.
      - uid: finelog-vllm-stalled
        title: vLLM engine is stalled
        isPaused: true
        condition: B
        for: 1m
        noDataState: OK
        execErrState: Error
        annotations:
          summary: '{{ $labels.job_id }} {{ $labels.replica }}: requests wait, and no token for {{ printf "%.0f" $values.A.Value }} s'
        data:
          - refId: A
            datasourceUid: finelog
            queryType: chart
            relativeTimeRange: { from: 900, to: 0 }
            model:
              refId: A
              queryType: chart
              chart: stalled
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions: [{ evaluator: { type: gt, params: [120] } }]

      # Seconds since the last sample of each serve that reported in the last hour.
      - uid: finelog-vllm-silent
        title: vLLM telemetry is silent
        isPaused: true
        condition: B
        for: 5m
        noDataState: OK
        execErrState: Error
        annotations:
          summary: '{{ $labels.job_id }}: no sample for {{ printf "%.0f" $values.A.Value }} s'
        data:
          - refId: A
            datasourceUid: finelog
            queryType: sql
            relativeTimeRange: { from: 3600, to: 0 }
            model:
              refId: A
              queryType: sql
              format: time_series
              rawSql: |
                SELECT origin_cluster AS "cluster", job_id, ($__timeTo - MAX(timestamp_ms)) / 1000.0 AS silent_seconds
                FROM telemetry_deltas
                WHERE name = 'num_requests_running'
                GROUP BY 1, 2
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions: [{ evaluator: { type: gt, params: [600] } }]
