// Chart mode: one of the dashboards' charts, which the backend computes whole.
import React from 'react';
import type { ChartName, Query } from '../query';
import { BaselineField } from './BaselineField';
import { Choice } from './Choice';
import type { EditorContext } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Note, Row } from './layout';
import { MetricBuilder } from './MetricBuilder';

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
};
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
