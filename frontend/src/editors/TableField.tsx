// The telemetry table that a metric query reads. It shows only where there is a choice.
import React from 'react';
import { option } from '../choices';
import { Choice } from './Choice';
import type { EditorContext } from './context';
import { Labelled } from './layout';
import { useAnswer } from './useAnswer';

interface Props {
  context: EditorContext;
  table: string | undefined;
  onChange: (table: string | undefined) => void;
}

export function TableField({ context: { datasource }, table, onChange }: Props) {
  // A source that can't be read fails the list of metrics too, which says why.
  const tables = useAnswer(() => datasource.resources.tables(), datasource.uid).value ?? [];
  return (
    (tables.length > 1 || Boolean(table)) && (
      <Labelled
        label="Table"
        tooltip="In the nodes' table, a filter on a job or a replica selects the nodes that it ran on."
      >
        {(id) => (
          <Choice
            id={id}
            width={30}
            placeholder="Those with vLLM's metrics"
            options={tables.map(option)}
            unlisted="fallback"
            value={table || undefined}
            onChange={onChange}
            onClear={() => onChange(undefined)}
          />
        )}
      </Labelled>
    )
  );
}
