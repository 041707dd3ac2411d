// Summary mode: a table of each serve's totals, rates, latencies and speeds, or of two serves side by side.
import React from 'react';
import { MEASURES, type Query } from '../query';
import { BaselineField } from './BaselineField';
import { BasisField } from './BasisField';
import { type EditorContext, useSuggestions } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Note, Row } from './layout';
import { MultiChoice } from './MultiChoice';

const MEASURE_OPTIONS = entriesOf(MEASURES).map(([value, description]) => ({ value, description }));

interface Props {
  context: EditorContext;
  query: Query;
  onChange: (query: Query) => void;
}

export function SummaryEditor({ context, query, onChange }: Props) {
  const { datasource } = context;
  const set = (change: Partial<Query>) => onChange({ ...query, ...change });
  const groups = useSuggestions(context, () => datasource.resources.labels(context.scope({ filters: query.filters })));
  return (
    <>
      <Row>
        <FilterList context={context} filters={query.filters} onChange={(filters) => set({ filters })} />
      </Row>
      <Row>
        <Labelled label="Measures">
          {(id) => (
            <MultiChoice
              id={id}
              placeholder="All measures"
              options={MEASURE_OPTIONS}
              unlisted="fallback"
              values={query.measures ?? []}
              onChange={(measures) => set({ measures })}
            />
          )}
        </Labelled>
        <BaselineField context={context} query={query} onChange={onChange} />
        {query.baseline === undefined && (
          <Labelled label="Group by">
            {(id) => (
              <MultiChoice
                id={id}
                placeholder="Each serve"
                options={groups.options}
                unlisted="fallback"
                values={query.groupBy ?? []}
                onChange={(groupBy) => set({ groupBy })}
              />
            )}
          </Labelled>
        )}
        <BasisField basis={query.basis} onChange={(basis) => set({ basis })} />
        {groups.error && <Note error>No suggestions: {groups.error}</Note>}
      </Row>
    </>
  );
}
