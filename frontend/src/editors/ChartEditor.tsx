// Chart mode: one of the dashboards' charts, which the backend computes whole.
import React from 'react';
import type { ChartName, Query } from '../query';
import { BaselineField } from './BaselineField';
import { BasisField } from './BasisField';
import { Choice } from './Choice';
import type { EditorContext } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Note, Row } from './layout';
import { MetricBuilder } from './MetricBuilder';
import { NumberField } from './NumberField';

const CHARTS: Record<ChartName, string> = {
  request_status: 'Running and waiting requests',
  kv_cache: 'KV cache in use, as the mean and the maximum of the replicas',
  first_token_latency: 'Time to the first token, as an average and percentiles',
  request_latency: 'Time for a whole request, as an average and percentiles',
  prefill_speed: 'Prompt tokens per second of prefill',
  decode_speed: 'Output tokens per second of one request',
  batch_size: 'The size of each logged scheduler step, for a Trend panel',
  mean_batch_size: 'Decoding requests in a scheduler step, as a mean between scrapes',
  token_throughput: 'Prompt and generated tokens per second',
  settings: "A table of the engine's settings",
  stalled: 'For how many seconds each engine has had requests and made no token, for an alert',
  restarts: 'A table of the restarts of replicas',
  gaps: 'A table of the gaps in telemetry',
  since_start: 'One metric for a serve and a baseline by minutes since each began, for a Trend panel',
  slowest_requests: 'A table of the slowest requests, with their phases',
  latency_by_time: "Single requests' latencies, by when they ended",
  latency_by_prompt: "Single requests' latencies by the prompt's length, for a Trend panel",
  latency_by_output: "Single requests' latencies by the output's length, for a Trend panel",
  goodput_share: 'The share of requests that meet the limits. Set at least one',
  goodput_rate: 'Requests per second that meet the limits. Set at least one',
  concurrency: 'A table of throughput and latency at each number of requests in flight',
  outside_engine: "A table of the client's mean times less the server's",
};
const WITH_BASIS: ChartName[] = ['first_token_latency', 'request_latency', 'prefill_speed', 'decode_speed'];
const WITH_LIMITS: ChartName[] = ['goodput_share', 'goodput_rate', 'concurrency'];
const CHART_OPTIONS = entriesOf(CHARTS).map(([value, description]) => ({ value, description }));

interface Props {
  context: EditorContext;
  query: Query;
  onChange: (query: Query) => void;
}

export function ChartEditor({ context, query, onChange }: Props) {
  const takesMetric = query.chart === 'since_start';
  return (
    <>
      <Row>
        <Labelled label="Chart">
          {(id) => (
            <Choice
              id={id}
              width={24}
              placeholder="Select chart"
              options={CHART_OPTIONS}
              value={query.chart}
              onChange={(chart) => onChange({ ...query, chart })}
            />
          )}
        </Labelled>
        {(takesMetric || query.chart === 'settings') && (
          <BaselineField context={context} query={query} onChange={onChange} />
        )}
        {WITH_BASIS.some((name) => name === query.chart) && (
          <BasisField basis={query.basis} onChange={(basis) => onChange({ ...query, basis })} />
        )}
        {WITH_LIMITS.some((name) => name === query.chart) && (
          <>
            <NumberField
              label="First token within"
              tooltip="In seconds. A good request meets both limits."
              value={query.firstTokenLimit}
              isOptional
              onChange={(firstTokenLimit) => onChange({ ...query, firstTokenLimit })}
            />
            <NumberField
              label="Per token within"
              tooltip="The time per output token, in seconds."
              value={query.perTokenLimit}
              isOptional
              onChange={(perTokenLimit) => onChange({ ...query, perTokenLimit })}
            />
          </>
        )}
        {!takesMetric && (
          <FilterList
            context={context}
            filters={query.filters}
            onChange={(filters) => onChange({ ...query, filters })}
          />
        )}
        {query.chart && <Note>{CHARTS[query.chart]}</Note>}
      </Row>
      {takesMetric && <MetricBuilder context={context} selection={query} isOneLine onChange={onChange} />}
    </>
  );
}
