// The choice between a range query and an instant one.
import { RadioButtonGroup } from '@grafana/ui';
import React from 'react';
import { Labelled } from './layout';

const TYPES = [
  { label: 'Range', value: false },
  { label: 'Instant', value: true },
];

interface Props {
  tooltip: string;
  instant: boolean | undefined;
  onChange: (instant: boolean) => void;
}

export function TypeField({ tooltip, instant = false, onChange }: Props) {
  return (
    <Labelled label="Type" tooltip={tooltip}>
      <RadioButtonGroup options={TYPES} value={instant} onChange={onChange} />
    </Labelled>
  );
}
