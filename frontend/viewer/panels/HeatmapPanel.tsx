// A plain drawing of a `heatmap-rows` frame, since Grafana doesn't export its heatmap.
//
// It reads frames as Grafana's does, so that a frame which would go wrong there goes wrong here. It draws only the last
// frame, labels a row with its field's display name, takes a time for the end of its cell, gives every cell the width
// between the first two times, and ignores `noValue`.
import {
  dateTimeFormat,
  type Field,
  FieldType,
  formattedValueToString,
  getFieldDisplayName,
  getValueFormat,
  type PanelProps,
} from '@grafana/data';
import { useTheme2 } from '@grafana/ui';
import React from 'react';
import { NoData } from './NoData';

const AXIS_WIDTH = 56;
const AXIS_HEIGHT = 22;
const LABEL_HEIGHT = 18;

export function HeatmapPanel({
  data,
  options,
  width,
  height,
  timeRange,
  timeZone,
}: PanelProps<{ yAxis?: { unit?: string } }>) {
  const theme = useTheme2();
  if (data.series.some(({ meta, fields }) => meta?.type === 'heatmap-rows' && fields.length === 0)) {
    throw new TypeError("Before 12.4, Grafana's heatmap fails on a heatmap-rows frame without fields");
  }
  const frame = data.series.at(-1);
  if (frame === undefined || frame.length === 0) {
    return <NoData data={data} />;
  }
  const [time, ...buckets] = frame.fields;
  if (time?.type !== FieldType.time) {
    throw new Error('A heatmap needs a frame with a time field and then a field per bucket');
  }
  const [from, to] = [timeRange.from.valueOf(), timeRange.to.valueOf()];
  const x = (ms: number) =>
    AXIS_WIDTH + ((Math.min(Math.max(ms, from), to) - from) / (to - from)) * (width - AXIS_WIDTH);
  const step = time.values[1] - time.values[0] || 0;
  const rowHeight = (height - AXIS_HEIGHT - LABEL_HEIGHT / 2) / buckets.length;
  const y = (row: number) => height - AXIS_HEIGHT - (row + 1) * rowHeight;
  const most = Math.max(...buckets.map(({ values }) => Math.max(...values)));
  const format = getValueFormat(options.yAxis?.unit);
  const bound = (bucket: Field) => {
    const name = getFieldDisplayName(bucket, frame, data.series);
    return Number.isFinite(Number(name)) ? formattedValueToString(format(Number(name))) : name;
  };

  return (
    <svg width={width} height={height} fontSize={12} fill={theme.colors.text.primary} role="img" aria-label="Heatmap">
      {buckets.map((bucket, row) => (
        <g key={row}>
          {row % Math.ceil(LABEL_HEIGHT / rowHeight) === 0 && (
            <text x={AXIS_WIDTH - 6} y={y(row)} textAnchor="end" dominantBaseline="middle">
              {bound(bucket)}
            </text>
          )}
          {time.values.map(
            (ms: number, column) =>
              bucket.values[column] > 0 && (
                <rect
                  key={ms}
                  x={x(ms - step)}
                  y={y(row)}
                  width={Math.max(x(ms) - x(ms - step) - 1, 0.5)}
                  height={Math.max(rowHeight - 1, 0.5)}
                  fill={theme.visualization.getColorByName('dark-orange')}
                  opacity={0.1 + 0.9 * Math.sqrt(bucket.values[column] / most)}
                >
                  <title>{`${bucket.values[column]} up to ${bound(bucket)}`}</title>
                </rect>
              ),
          )}
        </g>
      ))}
      {[0.1, 0.3, 0.5, 0.7, 0.9].map((share) => {
        const ms = from + share * (to - from);
        return (
          <text key={share} x={x(ms)} y={height - 4} textAnchor="middle">
            {dateTimeFormat(ms, { timeZone, format: to - from > 86_400_000 ? 'MM/DD HH:mm' : 'HH:mm' })}
          </text>
        );
      })}
    </svg>
  );
}
