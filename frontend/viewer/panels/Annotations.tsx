// Draws annotations over a chart, since Grafana doesn't export its own overlay.
import { type DataFrame, DataFrameView } from '@grafana/data';
import { Tooltip, type UPlotConfigBuilder, useTheme2 } from '@grafana/ui';
import React, { useLayoutEffect, useState } from 'react';
import { createPortal } from 'react-dom';
import type uPlot from 'uplot';

interface Mark {
  time: number;
  timeEnd?: number;
  title?: string;
  text?: string;
  color?: string;
}

/** It lies over the time axis, which would otherwise take the mouse. */
const STRIP = { position: 'relative', zIndex: 1, height: 4, pointerEvents: 'auto' } as const;

export function Annotations({ config, frames }: { config: UPlotConfigBuilder; frames: DataFrame[] }) {
  const theme = useTheme2();
  // A new object on each drawing, because the plot changes in place.
  const [drawn, setDrawn] = useState<{ plot: uPlot }>();
  useLayoutEffect(() => config.addHook('draw', (plot) => setDrawn({ plot })), [config]);
  if (drawn === undefined) {
    return null;
  }
  const { plot } = drawn;
  const position = (time: number) => Math.min(Math.max(plot.valToPos(time, 'x'), 0), plot.over.clientWidth);
  const marks = frames.flatMap((frame) => new DataFrameView<Mark>(frame).toArray());

  return createPortal(
    marks.map(({ time, timeEnd, title, text, color = 'red' }, index) => {
      const background = theme.visualization.getColorByName(color);
      const left = position(time);
      const width = position(timeEnd ?? time) - left;
      const html = [title, text].filter(Boolean).join(': ');
      const label = new DOMParser().parseFromString(html, 'text/html').body.textContent ?? '';
      return (
        // Only the strip under the chart takes the mouse. The band leaves hovering and dragging to the chart.
        <div key={index} style={{ position: 'absolute', top: 0, bottom: 0, left, width, pointerEvents: 'none' }}>
          <div style={{ position: 'absolute', inset: 0, borderLeft: `1px dashed ${background}`, opacity: 0.7 }} />
          <div style={{ height: '100%', background, opacity: 0.07 }} />
          <Tooltip content={label}>
            <div role="mark" aria-label={label} style={{ marginLeft: -2, width: width + 5, background, ...STRIP }} />
          </Tooltip>
        </div>
      );
    }),
    plot.over,
  );
}
