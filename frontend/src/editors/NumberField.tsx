// A number, or a variable that stands for one.
import React from 'react';
import { toThreshold } from '../metrics';
import type { NumberOrText } from '../saved.generated';
import { Labelled } from './layout';
import { TextInput } from './TextInput';

interface Props {
  label: string;
  tooltip: string;
  value: NumberOrText | undefined;
  isOptional?: boolean;
  onChange: (value: NumberOrText | undefined) => void;
}

export function NumberField({ label, tooltip, value, isOptional = false, onChange }: Props) {
  const isValid = (text: string) =>
    typeof toThreshold(text) === 'number' || text.startsWith('$') || (isOptional && text === '');
  return (
    <Labelled label={label} tooltip={tooltip}>
      {(id) => (
        <TextInput
          id={id}
          width={12}
          value={String(value ?? '')}
          problemOf={(text) => (isValid(text) ? undefined : 'Enter a number or a variable')}
          onCommit={(text) => onChange(text === '' ? undefined : toThreshold(text))}
        />
      )}
    </Labelled>
  );
}
