// SQL mode: the code, the label filters that restrict it, the shape of its answer, and its `with` tables.
import { Button, RadioButtonGroup, Stack, Text } from '@grafana/ui';
import React from 'react';
import { selectionName } from '../metrics';
import type { Query, SqlFormat } from '../query';
import type { EditorContext } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Row } from './layout';
import { LegendField } from './LegendField';
import { SqlCode } from './SqlCode';
import { WithTables } from './WithTables';

const FORMATS: Record<SqlFormat, string> = { table: 'Table', time_series: 'Time series' };
const FORMAT_OPTIONS = entriesOf(FORMATS).map(([value, label]) => ({ value, label }));

interface Props {
  context: EditorContext;
  query: Query;
  /** Variables and annotations always read a table. */
  tableOnly?: boolean;
  onChange: (query: Query, run: boolean) => void;
}

export function SqlEditor({ context, query, tableOnly = false, onChange }: Props) {
  const set = (change: Partial<Query>) => onChange({ ...query, ...change }, true);
  return (
    <>
      <SqlCode context={context} query={query} onCommit={(rawSql, run) => onChange({ ...query, rawSql }, run)} />
      <Row>
        <FilterList
          context={context}
          tooltip="These restrict every read of telemetry, in subqueries and metric tables too."
          filters={query.filters}
          onChange={(filters) => set({ filters })}
        />
        {!tableOnly && (
          <Labelled
            label="Format"
            tooltip="In a time series, text columns become labels and each numeric column is a series."
          >
            <RadioButtonGroup
              options={FORMAT_OPTIONS}
              value={query.format ?? 'table'}
              onChange={(format) => set({ format })}
            />
          </Labelled>
        )}
        {!tableOnly && query.format === 'time_series' && (
          <LegendField legend={query.legend} onChange={(legend) => set({ legend })} />
        )}
      </Row>
      {query.origin && (
        <Row>
          <Stack alignItems="center" wrap="wrap">
            <Text variant="bodySmall" color="secondary">
              The notices, and the name and unit of the column value, are those of {selectionName(query.origin)}.
            </Text>
            <Button
              variant="secondary"
              size="sm"
              type="button"
              tooltip="For SQL that now computes something else"
              onClick={() => set({ origin: undefined })}
            >
              Detach
            </Button>
          </Stack>
        </Row>
      )}
      <WithTables context={context} tables={query.with} onChange={(tables) => set({ with: tables })} />
    </>
  );
}
