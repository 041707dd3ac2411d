// The stat panel, on Grafana's BigValue component.
import { getFieldDisplayValues, type PanelProps, type ReduceDataOptions, VizOrientation } from '@grafana/data';
import {
  BigValue,
  BigValueColorMode,
  BigValueGraphMode,
  type BigValueJustifyMode,
  BigValueTextMode,
  useTheme2,
  VizRepeater,
} from '@grafana/ui';
import React from 'react';

interface Options {
  reduceOptions?: ReduceDataOptions;
  colorMode?: BigValueColorMode;
  justifyMode?: BigValueJustifyMode;
  textMode?: BigValueTextMode;
  orientation?: VizOrientation;
  text?: { titleSize?: number };
  wideLayout?: boolean;
}

export function StatPanel(props: PanelProps<Options>) {
  const { data, options, fieldConfig, replaceVariables, timeZone, width, height, renderCounter } = props;
  const { reduceOptions = { calcs: ['lastNotNull'] }, textMode = BigValueTextMode.Auto } = options;
  const theme = useTheme2();
  return (
    <VizRepeater
      {...{ width, height, renderCounter }}
      source={data}
      autoGrid
      itemSpacing={3}
      orientation={options.orientation ?? VizOrientation.Auto}
      getValues={() =>
        getFieldDisplayValues({ data: data.series, fieldConfig, reduceOptions, replaceVariables, theme, timeZone })
      }
      renderValue={({ value, count, ...size }) => (
        <BigValue
          {...{ theme, count, textMode }}
          width={size.width}
          height={size.height}
          value={value.display}
          colorMode={options.colorMode ?? BigValueColorMode.None}
          graphMode={BigValueGraphMode.None}
          justifyMode={options.justifyMode}
          text={options.text}
          disableWideLayout={options.wideLayout === false}
        />
      )}
    />
  );
}
