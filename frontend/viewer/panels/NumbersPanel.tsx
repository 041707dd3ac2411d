// Explore's panel for an instant query. One number is a stat. Several are a list, which has room for their labels.
import { formattedValueToString, getFieldDisplayName, type PanelProps } from '@grafana/data';
import { InteractiveTable } from '@grafana/ui';
import React, { useMemo } from 'react';
import { StatPanel } from './StatPanel';

const PAGE_ROWS = 100;
const COLUMNS = [
  { id: 'name', header: 'Series' },
  { id: 'value', header: 'Value' },
];

export function NumbersPanel(props: PanelProps) {
  const { data, height } = props;
  const rows = useMemo(
    () =>
      data.series.flatMap((frame) =>
        frame.fields.map((field) => {
          // The backend sends NaN as null.
          const value = field.values[0] ?? NaN;
          const text = field.display && formattedValueToString(field.display(value));
          return { name: getFieldDisplayName(field, frame), value: text || String(value) };
        }),
      ),
    [data.series],
  );
  return rows.length === 1 ? (
    <StatPanel {...props} />
  ) : (
    <div style={{ height, overflow: 'auto', overflowWrap: 'break-word' }}>
      <InteractiveTable columns={COLUMNS} data={rows} getRowId={(_, row) => String(row)} pageSize={PAGE_ROWS} />
    </div>
  );
}
