// A choice of one text from a list, by mouse, by the arrow keys or by typing.
import { Combobox } from '@grafana/ui';
import React, { useMemo, useState } from 'react';
import { option, type Unlisted } from '../choices';
import { Note } from './layout';
import { TypedEntry } from './TypedEntry';
import { type Options, useOptions } from './useOptions';

type Props<T extends string> = {
  id?: string;
  'aria-labelledby'?: string;
  placeholder?: string;
  autoFocus?: boolean;
  options: Options<T>;
  /** Only a choice of any text can take unlisted text. */
  unlisted?: string extends T ? Unlisted : 'refused';
  value: T | undefined;
  onChange: (value: T) => void;
  /** Makes the choice optional. */
  onClear?: () => void;
} & ({ width: number } | { width: 'auto'; minWidth: number; maxWidth?: number });

export function Choice<T extends string>({
  options,
  unlisted,
  value,
  onChange,
  onClear,
  autoFocus,
  ...combobox
}: Props<T>) {
  const [refused, setRefused] = useState<string>();
  const choose = (chosen: string | undefined, typed?: string) => {
    setRefused(chosen === undefined ? typed : undefined);
    if (chosen !== undefined && chosen !== value) {
      onChange(chosen as T);
    }
  };
  const { search, onTyped } = useOptions(options, unlisted ?? 'refused', choose);
  // Given a new object, as when an answer arrives, the combobox would wipe out what is being typed.
  const chosen = useMemo(() => (value === undefined ? null : option<string>(value)), [value]);
  const props = { ...combobox, options: search, value: chosen };

  return (
    <TypedEntry autoFocus={autoFocus} onTyped={onTyped}>
      {onClear ? (
        <Combobox {...props} isClearable onChange={(next) => (next ? choose(next.value) : onClear())} />
      ) : (
        <Combobox {...props} onChange={(next) => choose(next?.value)} />
      )}
      {refused !== undefined && <Note error>No choice matches “{refused}”.</Note>}
    </TypedEntry>
  );
}
