// Edits label filters, suggesting the keys and values that the other filters leave.
import { css } from '@emotion/css';
import type { GrafanaTheme2 } from '@grafana/data';
import { Button, type ComboboxOption, useStyles2 } from '@grafana/ui';
import React, { useId, useRef, useState } from 'react';
import { withOperator } from '../filterOperators';
import { toPattern } from '../interpolation';
import { type Filter, OPERATORS, takesList, takesPattern, valuesOf } from '../query';
import { Choice } from './Choice';
import { type EditorContext, useSuggestions } from './context';
import { Labelled, Note } from './layout';
import { MultiChoice } from './MultiChoice';

const MEANINGS: Record<(typeof OPERATORS)[number], string> = {
  '=': 'Equals',
  '!=': 'Does not equal',
  '=~': 'Matches regex',
  '!~': 'Does not match regex',
  '=|': 'One of',
  '!=|': 'Not one of',
  '<': 'Less than',
  '<=': 'At most',
  '>': 'Greater than',
  '>=': 'At least',
};
const OPERATOR_OPTIONS: ComboboxOption[] = OPERATORS.map((value) => ({ value, description: MEANINGS[value] }));

function isComplete(filter: Filter): boolean {
  return filter.key !== '' && valuesOf(filter).length > 0;
}

interface Props {
  context: EditorContext;
  label?: string;
  tooltip?: string;
  filters: Filter[] | undefined;
  /** Narrows the suggestions. */
  metric?: string;
  onChange: (filters: Filter[]) => void;
}

export function FilterList({ context, label = 'Label filters', tooltip, filters = [], metric, onChange }: Props) {
  // Half-made filters stay out of the query, which an alert rule would send to the backend as it is.
  const [draft, setDraft] = useState<Filter[]>([]);
  const saved = JSON.stringify(filters);
  const rows = JSON.stringify(draft.filter(isComplete)) === saved ? draft : filters;
  const update = (next: Filter[]) => {
    setDraft(next);
    const complete = next.filter(isComplete);
    if (JSON.stringify(complete) !== saved) {
      onChange(complete);
    }
  };
  const addButton = useRef<HTMLButtonElement>(null);
  const without = (index: number) => rows.filter((_, other) => other !== index);

  return (
    <Labelled label={label} tooltip={tooltip}>
      {rows.map((filter, index) => (
        <FilterRow
          key={index}
          context={context}
          filter={filter}
          metric={metric}
          others={without(index).filter(isComplete)}
          onChange={(changed) => update(rows.map((row, other) => (other === index ? changed : row)))}
          onRemove={() => {
            update(without(index));
            addButton.current?.focus();
          }}
        />
      ))}
      <Button
        ref={addButton}
        variant="secondary"
        icon="plus"
        type="button"
        onClick={() => update([...rows, { key: '', operator: '=' }])}
      >
        Add filter
      </Button>
    </Labelled>
  );
}

interface RowProps {
  context: EditorContext;
  filter: Filter;
  metric?: string;
  others: Filter[];
  onChange: (filter: Filter) => void;
  onRemove: () => void;
}

function FilterRow({ context, filter, metric, others, onChange, onRemove }: RowProps) {
  const styles = useStyles2(getStyles);
  const id = useId();
  const { datasource } = context;
  const scope = () => context.scope({ metric, filters: others });
  const keys = useSuggestions(context, () => datasource.resources.labels(scope()));
  const { key, operator } = filter;
  const values = useSuggestions(context, async () => {
    const listed = key ? await datasource.resources.labelValues(key, scope()) : [];
    return takesPattern(operator) ? listed.map(toPattern) : listed;
  });
  const error = keys.error ?? values.error;
  const [refusedOperator, setRefusedOperator] = useState<string>();
  const changeOperator = (next: string) => {
    const changed = withOperator(filter, next);
    setRefusedOperator(changed ? undefined : next);
    if (changed) {
      onChange(changed);
    }
  };

  return (
    <>
      <div className={styles.joined}>
        {['Label', 'Operator', 'Value'].map((name) => (
          <span key={name} id={id + name} hidden>
            {name}
          </span>
        ))}
        <Choice
          aria-labelledby={`${id}Label`}
          placeholder="Select label"
          autoFocus={key === ''}
          width="auto"
          minWidth={14}
          unlisted="fallback"
          options={keys.options}
          value={key || undefined}
          onChange={(next) => onChange({ key: next, operator })}
        />
        <Choice
          aria-labelledby={`${id}Operator`}
          width="auto"
          minWidth={8}
          options={OPERATOR_OPTIONS}
          value={operator}
          onChange={changeOperator}
        />
        {takesList(operator) ? (
          <MultiChoice
            aria-labelledby={`${id}Value`}
            placeholder="Select values"
            unlisted="preferred"
            options={values.options}
            values={valuesOf(filter)}
            onChange={(chosen) => onChange({ key, operator, values: chosen })}
          />
        ) : (
          <Choice
            aria-labelledby={`${id}Value`}
            placeholder={takesPattern(operator) ? 'Enter a regex' : 'Select value'}
            width="auto"
            minWidth={14}
            maxWidth={56}
            unlisted="preferred"
            options={values.options}
            value={filter.value}
            onChange={(value) => onChange({ key, operator, value })}
          />
        )}
        <Button variant="secondary" icon="times" type="button" aria-label="Remove filter" onClick={onRemove} />
      </div>
      {refusedOperator !== undefined && valuesOf(filter).length > 1 && (
        <Note error>{refusedOperator} takes one value. Remove the others first.</Note>
      )}
      {error && <Note error>No suggestions: {error}</Note>}
    </>
  );
}

function getStyles(theme: GrafanaTheme2) {
  return { joined: css({ display: 'flex', gap: theme.spacing(0.25), maxWidth: '100%' }) };
}
