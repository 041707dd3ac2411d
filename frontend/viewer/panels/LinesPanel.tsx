// The time series and trend panels, on Grafana's TimeSeries component.
import { type DataFrame, type Field, FieldType, type PanelProps } from '@grafana/data';
import {
  LegendDisplayMode,
  type OptionsWithLegend,
  type OptionsWithTooltip,
  TooltipDisplayMode,
} from '@grafana/schema';
import { TimeSeries, TooltipPlugin, ZoomPlugin } from '@grafana/ui';
import React, { useMemo } from 'react';
import { Annotations } from './Annotations';

type Options = Partial<OptionsWithLegend & OptionsWithTooltip> & { xField?: string };

const LEGEND = { showLegend: true, displayMode: LegendDisplayMode.List, placement: 'bottom' as const, calcs: [] };

/** A trend's x axis is the named field, or else the first numeric one. It must ascend, or Grafana draws nothing. */
function trendAxis(frames: DataFrame[], name: string | undefined): Field {
  const [frame, ...others] = frames;
  const x = frame?.fields.find((field) => (name ? field.name === name : field.type === FieldType.number));
  if (others.length > 0 || x === undefined || x.values.some((value, row) => value < x.values[row - 1])) {
    throw new Error('A trend needs one frame with an ascending numeric field');
  }
  return x;
}

export function LinesPanel({
  data,
  options,
  width,
  height,
  timeRange,
  timeZone,
  onChangeTimeRange,
}: PanelProps<Options>) {
  const frames = useMemo(() => data.series.filter((frame) => frame.length > 0), [data.series]);
  const overTime = frames.some((frame) => frame.fields.some(({ type }) => type === FieldType.time));
  const x = overTime ? undefined : trendAxis(frames, options.xField);
  return (
    <TimeSeries
      {...{ frames, width, height, timeRange, timeZone }}
      structureRev={data.structureRev}
      legend={options.legend ?? LEGEND}
      fields={x && { x: ({ name }) => name === x.name, y: ({ type }) => type === FieldType.number }}
    >
      {(config, aligned) => (
        <>
          <TooltipPlugin
            {...{ config, frames, timeZone }}
            data={aligned}
            mode={options.tooltip?.mode ?? TooltipDisplayMode.Multi}
            sortOrder={options.tooltip?.sort}
          />
          {overTime && <ZoomPlugin config={config} onZoom={onChangeTimeRange} />}
          {overTime && <Annotations config={config} frames={data.annotations ?? []} />}
        </>
      )}
    </TimeSeries>
  );
}
