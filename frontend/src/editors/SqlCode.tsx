// The SQL text box with Finelog's completions, and the hint about summing running totals.
import { Alert } from '@grafana/ui';
import React from 'react';
import type { Query } from '../query';
import { complete, type Vocabulary } from '../sql/completion';
import { rawSumOf } from '../sql/rawSum';
import { CodeBox, type Language } from './CodeBox';
import { type EditorContext, useMetrics } from './context';
import { useAnswer } from './useAnswer';

const SQL: Language = { id: 'sql', triggers: ['$', "'"], fewestLines: 6, wrapsLines: false };

interface Props {
  context: EditorContext;
  query: Query;
  onCommit: (rawSql: string, run: boolean) => void;
}

export function SqlCode({ context, query, onCommit }: Props) {
  const { datasource } = context;
  const metrics = useMetrics(context, query.filters).value ?? [];
  const scope = context.scope({ filters: query.filters });
  const vocabulary: Vocabulary = {
    schema: useAnswer(() => datasource.resources.schema(), datasource.uid).value,
    labels: useAnswer(() => datasource.resources.labels(scope), [datasource.uid, scope]).value ?? [],
    labelValues: (key) => datasource.resources.labelValues(key, scope).catch(() => []),
    metrics,
    variables: datasource.variableNames(),
    with: query.with ?? {},
  };
  const hint = (sql: string) => {
    const summed = rawSumOf(sql, metrics);
    return (
      summed && (
        <Alert severity="warning" title={`${summed} is a running total`} bottomSpacing={0}>
          Each sample repeats all the work before it, so a sum or an average of <code>value</code> counts that work many
          times. Use <code>SUM(delta)</code> from <code>telemetry_deltas</code> instead.
        </Alert>
      )
    );
  };
  return (
    <CodeBox
      language={SQL}
      saved={query.rawSql ?? ''}
      complete={(sql, offset) => complete(sql, offset, vocabulary)}
      onCommit={onCommit}
      hint={hint}
    />
  );
}
