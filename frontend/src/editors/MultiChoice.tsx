// A choice of several texts that is wide enough to show them.
import { measureText, MultiCombobox, useTheme2 } from '@grafana/ui';
import React from 'react';
import { option, type Unlisted } from '../choices';
import { TypedEntry } from './TypedEntry';
import { type Options, useOptions } from './useOptions';

// In pixels, after MultiCombobox's own measures. It hides the choices that don't fit, and never grows for them.
const PILL_FONT = 12;
const PILL_PADDING = 50;
const INPUT_AND_ARROW = 104;
const [NARROWEST, WIDEST] = [192, 640];

interface Props {
  id?: string;
  'aria-labelledby'?: string;
  placeholder: string;
  options: Options<string>;
  unlisted: Exclude<Unlisted, 'refused'>;
  values: string[];
  onChange: (values: string[]) => void;
}

export function MultiChoice({ options, unlisted, values, onChange, ...combobox }: Props) {
  const { search, onTyped } = useOptions(options, unlisted, (value) => {
    if (value !== undefined && !values.includes(value)) {
      onChange([...values, value]);
    }
  });
  const { gridSize } = useTheme2().spacing;
  const chosen = values.map(option);
  const needed = chosen.reduce(
    (sum, { label = '' }) => sum + measureText(label, PILL_FONT).width + PILL_PADDING,
    INPUT_AND_ARROW,
  );
  return (
    <TypedEntry onTyped={onTyped}>
      <MultiCombobox<string>
        {...combobox}
        width="auto"
        minWidth={Math.ceil(Math.min(Math.max(needed, NARROWEST), WIDEST) / gridSize)}
        options={search}
        value={chosen}
        onChange={(next) => onChange(next.map(({ value }) => value))}
      />
    </TypedEntry>
  );
}
