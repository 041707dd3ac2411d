// The table panel, on Grafana's table component. It shows the first frame.
import { cacheFieldDisplayNames, type PanelProps } from '@grafana/data';
import type { TableCellHeight, TableSortByFieldState } from '@grafana/schema';
import { TableNG } from '@grafana/ui/unstable';
import React from 'react';

interface Options {
  showHeader?: boolean;
  cellHeight?: TableCellHeight;
  sortBy?: TableSortByFieldState[];
}

export function TablePanel({
  data,
  options: { showHeader = true, cellHeight, sortBy },
  width,
  height,
}: PanelProps<Options>) {
  cacheFieldDisplayNames(data.series);
  const [frame] = data.series;
  return (
    frame && (
      <TableNG
        {...{ width, height, cellHeight, sortBy }}
        data={frame}
        noHeader={!showHeader}
        structureRev={data.structureRev}
      />
    )
  );
}
