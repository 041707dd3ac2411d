// The query editor's help: what to know first, and examples that run with one click.
import { css } from '@emotion/css';
import type { GrafanaTheme2, QueryEditorHelpProps } from '@grafana/data';
import { Button, Stack, Text, useStyles2 } from '@grafana/ui';
import React, { useState } from 'react';
import { type Example, EXAMPLES, holdsOwnWork, PROMQL_EXAMPLES } from '../examples';
import { selectionName } from '../metrics';
import type { SavedQuery } from '../query';
import { readQuery } from '../savedQuery';
import { ConfirmReplacement } from './ConfirmReplacement';
import { CodeListing } from './layout';

export function QueryHelp({ query, onClickExample }: QueryEditorHelpProps<SavedQuery>) {
  const styles = useStyles2(getStyles);
  const [replacement, setReplacement] = useState<Example>();
  const isPromql = readQuery(query).queryType === 'promql';
  const adopt = (example: Example) => {
    setReplacement(undefined);
    // The filters are kept, so that an example is about the job that the user was looking at.
    const { refId, filters, adHocFilters } = query;
    onClickExample({ ...example.query, refId, filters, adHocFilters });
  };
  return (
    <Stack direction="column" gap={2}>
      <Text element="p" color="secondary">
        {isPromql ? (
          <>
            This is the PromQL of Prometheus 3. vLLM's metrics are named as vLLM exports them, such as{' '}
            <code>vllm:num_requests_running</code>. Give <code>rate</code> and <code>increase</code> the window{' '}
            <code>$__rate_interval</code>.
          </>
        ) : (
          <>
            vLLM reports counters and histograms as running totals. The builder takes their differences for you. In SQL,
            read <code>telemetry_deltas</code> and sum <code>delta</code>; <code>telemetry_v1</code> holds the rows as
            stored.
          </>
        )}{' '}
        Type <code>$</code> for macros and variables, and press Ctrl+Enter to run.
      </Text>
      <div className={styles.examples}>
        {(isPromql ? PROMQL_EXAMPLES : EXAMPLES).map((example) => (
          <section key={example.title} aria-label={example.title} className={styles.example}>
            <Stack justifyContent="space-between" alignItems="center">
              <Text weight="medium">{example.title}</Text>
              <Button
                size="sm"
                variant="secondary"
                type="button"
                onClick={() => (holdsOwnWork(readQuery(query)) ? setReplacement(example) : adopt(example))}
              >
                Use this query
              </Button>
            </Stack>
            <Text variant="bodySmall" color="secondary">
              {example.explanation}
            </Text>
            <CodeListing
              label={`Query of ${example.title}`}
              code={example.query.rawSql ?? example.query.expr ?? selectionName(example.query)}
            />
          </section>
        ))}
      </div>
      {replacement !== undefined && (
        <ConfirmReplacement
          what="query"
          onConfirm={() => adopt(replacement)}
          onDismiss={() => setReplacement(undefined)}
        >
          The example will take the place of your query. The label filters will stay.
        </ConfirmReplacement>
      )}
    </Stack>
  );
}

function getStyles(theme: GrafanaTheme2) {
  return {
    examples: css({
      display: 'grid',
      gridTemplateColumns: `repeat(auto-fill, minmax(min(100%, ${theme.spacing(72)}), 1fr))`,
      gap: theme.spacing(2),
    }),
    example: css({ display: 'flex', flexDirection: 'column', gap: theme.spacing(0.5), minWidth: 0 }),
  };
}
