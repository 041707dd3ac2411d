// A text box that saves on Enter or on leaving it, and keeps text that it can't save on screen with the reason.
import { Input, Tooltip } from '@grafana/ui';
import React, { useState } from 'react';

interface Props {
  id: string;
  value: string;
  width: number;
  placeholder?: string;
  /** Says what is wrong with the text, if anything. */
  problemOf?: (text: string) => string | undefined;
  onCommit: (text: string) => void;
}

export function TextInput({ value, problemOf, onCommit, ...input }: Props) {
  const [draft, setDraft] = useState<string>();
  const problem = draft === undefined ? undefined : problemOf?.(draft);
  const commit = () => {
    if (draft !== undefined && problem === undefined) {
      setDraft(undefined);
      if (draft !== value) {
        onCommit(draft);
      }
    }
  };
  return (
    <Tooltip content={problem ?? ''} show={problem !== undefined} theme="error" placement="bottom-start">
      <div>
        <Input
          {...input}
          value={draft ?? value}
          invalid={problem !== undefined}
          onChange={(event) => setDraft(event.currentTarget.value)}
          onBlur={commit}
          onKeyDown={(event) => {
            if (event.key === 'Enter') {
              // The alert rule editor is one form, which Enter would submit.
              event.preventDefault();
              commit();
            }
          }}
        />
      </div>
    </Tooltip>
  );
}
