// The template that names each series of an answer.
import React from 'react';
import { Labelled } from './layout';
import { TextInput } from './TextInput';

const HELP =
  'Names each series. {{label}} is the value of a label, {{percentile}} is 99 for the 0.99 quantile, and {{metric}} is the metric.';

interface Props {
  tooltip?: string;
  legend: string | undefined;
  onChange: (legend: string | undefined) => void;
}

export function LegendField({ tooltip = HELP, legend, onChange }: Props) {
  return (
    <Labelled label="Legend" tooltip={tooltip}>
      {(id) => (
        <TextInput
          id={id}
          width={24}
          placeholder="Automatic"
          value={legend ?? ''}
          onCommit={(text) => onChange(text || undefined)}
        />
      )}
    </Labelled>
  );
}
