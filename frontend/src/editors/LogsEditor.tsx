// Logs mode: the lines of the selected tasks.
import { RadioButtonGroup } from '@grafana/ui';
import React from 'react';
import { DEFAULT_LINES, type Query } from '../query';
import type { EditorContext } from './context';
import { FilterList } from './FilterList';
import { Labelled, Row } from './layout';
import { NumberField } from './NumberField';
import { TextInput } from './TextInput';

const TEXTS = [
  { field: 'search', label: 'Search', tooltip: 'Text that a line must contain, in upper or lower case.' },
  { field: 'regex', label: 'Regex', tooltip: 'A regular expression that must match somewhere in a line.' },
] as const;

const TYPES = [
  { label: 'Lines', value: false },
  { label: 'Count', value: true },
];

interface Props {
  context: EditorContext;
  query: Query;
  onChange: (query: Query) => void;
}

export function LogsEditor({ context, query, onChange }: Props) {
  const set = (change: Partial<Query>) => onChange({ ...query, ...change });
  return (
    <>
      <Row>
        <FilterList context={context} filters={query.filters} onChange={(filters) => set({ filters })} />
      </Row>
      <Row>
        {TEXTS.map(({ field, label, tooltip }) => (
          <Labelled key={field} label={label} tooltip={tooltip}>
            {(id) => (
              <TextInput
                id={id}
                width={36}
                value={String(query[field] ?? '')}
                onCommit={(text) => set({ [field]: text || undefined })}
              />
            )}
          </Labelled>
        ))}
        <Labelled
          label="Type"
          tooltip="Count gives the number of lines of each level over time, as a chart or an alert needs."
        >
          <RadioButtonGroup options={TYPES} value={query.volume ?? false} onChange={(volume) => set({ volume })} />
        </Labelled>
        {!query.volume && (
          <NumberField
            label="Limit"
            tooltip={`How many of the newest lines to show. It is ${DEFAULT_LINES} if it is left empty.`}
            isOptional
            value={query.limit}
            onChange={(limit) => set({ limit })}
          />
        )}
      </Row>
    </>
  );
}
