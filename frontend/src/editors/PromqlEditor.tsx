// PromQL mode: the expression, the label filters that restrict it, and the shape of its answer.
import { RadioButtonGroup } from '@grafana/ui';
import React from 'react';
import type { PromqlFormat, Query } from '../query';
import type { EditorContext } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Row } from './layout';
import { LegendField } from './LegendField';
import { PromqlCode } from './PromqlCode';
import { TextInput } from './TextInput';
import { TypeField } from './TypeField';

const FORMATS: Record<PromqlFormat, string> = { time_series: 'Time series', table: 'Table', heatmap: 'Heatmap' };
const FORMAT_OPTIONS = entriesOf(FORMATS).map(([value, label]) => ({ value, label }));

interface Props {
  context: EditorContext;
  query: Query;
  /** Decides which options there are. The answer to a variable's or an annotation's query has a fixed shape. */
  purpose: 'panel' | 'variable' | 'annotation';
  onChange: (query: Query, run: boolean) => void;
}

export function PromqlEditor({ context, query, purpose, onChange }: Props) {
  const set = (change: Partial<Query>) => onChange({ ...query, ...change }, true);
  const format = query.resultFormat ?? 'time_series';
  return (
    <>
      <PromqlCode
        context={context}
        query={query}
        forVariable={purpose === 'variable'}
        onCommit={(expr, run) => onChange({ ...query, expr }, run)}
      />
      <Row>
        <FilterList
          context={context}
          tooltip="These restrict every selector of the expression."
          filters={query.filters}
          onChange={(filters) => set({ filters })}
        />
        {purpose === 'panel' && (
          <>
            <TypeField
              tooltip="Range evaluates the expression at each step. Instant evaluates it once, at the end of the time range."
              instant={query.instant}
              onChange={(instant) => set({ instant })}
            />
            <Labelled
              label="Format"
              tooltip="A table has a column for each label. A heatmap needs the label le, as in sum by (le) (…)."
            >
              <RadioButtonGroup
                options={FORMAT_OPTIONS}
                value={format}
                onChange={(resultFormat) => set({ resultFormat })}
              />
            </Labelled>
          </>
        )}
        {purpose !== 'variable' && format === 'time_series' && (
          <LegendField
            tooltip="Names each series. {{label}} is the value of a label, as in {{job}}."
            legend={query.legend}
            onChange={(legend) => set({ legend })}
          />
        )}
        {purpose !== 'variable' && (
          <Labelled label="Min step" tooltip="The shortest step, such as 30s or 5m. $__interval is at least as long.">
            {(id) => (
              <TextInput
                id={id}
                width={12}
                placeholder="Automatic"
                value={String(query.minStep ?? '')}
                onCommit={(text) => set({ minStep: text.trim() || undefined })}
              />
            )}
          </Labelled>
        )}
      </Row>
    </>
  );
}
