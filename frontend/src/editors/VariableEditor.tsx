// The editor of a dashboard variable's query: label values, metric names, SQL or PromQL.
import type { QueryEditorProps } from '@grafana/data';
import { RadioButtonGroup, Stack } from '@grafana/ui';
import React from 'react';
import type { DataSource } from '../datasource';
import { STARTING_VARIABLE_PROMQL, STARTING_VARIABLE_SQL } from '../examples';
import { VARIABLE_FUNCTIONS } from '../promql/words';
import type { Query, QueryType, SavedQuery } from '../query';
import { readVariableQuery } from '../savedQuery';
import type { Settings } from '../settings';
import { Choice } from './Choice';
import { type EditorContext, useEditorContext, useMetrics, useSuggestions } from './context';
import { FilterList } from './FilterList';
import { Labelled, Note, Row } from './layout';
import { MetricPicker } from './MetricPicker';
import { PromqlEditor } from './PromqlEditor';
import { SqlEditor } from './SqlEditor';

const TYPES: Array<{ label: string; value: QueryType }> = [
  { label: 'Label values', value: 'label_values' },
  { label: 'Metric names', value: 'metric_names' },
  { label: 'SQL', value: 'sql' },
  { label: 'PromQL', value: 'promql' },
];

export function VariableEditor({
  datasource,
  range,
  onChange,
  ...props
}: QueryEditorProps<DataSource, SavedQuery, Settings>) {
  const query = readVariableQuery(props.query);
  const context = useEditorContext(datasource, range, query.table);
  const starts: Partial<Record<QueryType, Partial<Query>>> = {
    sql: { format: 'table', rawSql: query.rawSql ?? STARTING_VARIABLE_SQL },
    promql: { expr: query.expr ?? STARTING_VARIABLE_PROMQL },
  };
  const switchTo = (queryType: QueryType) => onChange({ ...query, ...starts[queryType], queryType });

  return (
    <Stack direction="column" gap={0.5}>
      <div>
        <RadioButtonGroup size="sm" options={TYPES} value={query.queryType} onChange={switchTo} />
      </div>
      {query.queryType === 'sql' && (
        <>
          <SqlEditor context={context} query={query} tableOnly onChange={(next) => onChange(next)} />
          <Note>The options come from the first column, or from the columns text and value.</Note>
        </>
      )}
      {query.queryType === 'promql' && (
        <>
          <PromqlEditor context={context} query={query} purpose="variable" onChange={(next) => onChange(next)} />
          <Note>Write one of {Object.values(VARIABLE_FUNCTIONS).join(', ')}.</Note>
        </>
      )}
      {query.queryType !== 'sql' && query.queryType !== 'promql' && (
        <Row>
          {query.queryType === 'label_values' && <LabelAndMetric context={context} query={query} onChange={onChange} />}
          <FilterList
            context={context}
            tooltip="Use another variable as a value to chain this one to it."
            filters={query.filters}
            metric={query.queryType === 'label_values' ? query.metric : undefined}
            onChange={(filters) => onChange({ ...query, filters })}
          />
        </Row>
      )}
    </Stack>
  );
}

interface LabelProps {
  context: EditorContext;
  query: Query;
  onChange: (query: Query) => void;
}

function LabelAndMetric({ context, query, onChange }: LabelProps) {
  const { datasource } = context;
  const keys = useSuggestions(context, () => datasource.resources.labels(context.scope(query)));
  const metrics = useMetrics(context, query.filters);
  const error = keys.error ?? metrics.error;
  return (
    <>
      <Labelled label="Values of">
        {(id) => (
          <Choice
            id={id}
            width={24}
            placeholder="Select label"
            unlisted="fallback"
            options={keys.options}
            value={query.key || undefined}
            onChange={(key) => onChange({ ...query, key })}
          />
        )}
      </Labelled>
      <Labelled label="Metric" tooltip="Optional. Reading one metric is much faster than reading them all.">
        {(id) => (
          <MetricPicker
            id={id}
            context={context}
            filters={query.filters}
            value={query.metric}
            onClear={() => onChange({ ...query, metric: undefined })}
            onChange={(metric) => onChange({ ...query, metric })}
          />
        )}
      </Labelled>
      {error && <Note error>No suggestions: {error}</Note>}
    </>
  );
}
