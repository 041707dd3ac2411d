// The kinds of panel that the dashboards use, each with its one look.
import {
  BigValueColorMode,
  BigValueGraphMode,
  BigValueJustifyMode,
  BigValueTextMode,
  type FieldConfigSource,
  FieldColorModeId,
  GraphDrawStyle,
  type GraphFieldConfig,
  HeatmapCellLayout,
  LegendDisplayMode,
  LogsSortOrder,
  type Panel,
  SortOrder,
  StackingMode,
  TableCellHeight,
  TooltipDisplayMode,
  VisibilityMode,
  VizOrientation,
} from '@grafana/schema';
import type { Options as HeatmapOptions } from '@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen';
import type { Options as LogsOptions } from '@grafana/schema/dist/esm/raw/composable/logs/panelcfg/x/LogsPanelCfg_types.gen';
import type { Options as StatOptions } from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type { Options as TableOptions } from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type { Options as ChartOptions } from '@grafana/schema/dist/esm/raw/composable/trend/panelcfg/x/TrendPanelCfg_types.gen';
import type { Query } from './queries';

export type Override = FieldConfigSource['overrides'][number];
type Properties = Record<string, unknown>;

/** A panel before its dashboard gives it an id, a position and a selection. */
export type Draft = Omit<Panel, 'targets'> & { queries: Query[]; width?: number };

type Content = {
  title: string;
  description: string;
  queries: Query[];
  /** What the panel says when it has no data. */
  empty: string;
  unit?: string;
  /** In columns out of 24. Panels without one share the rest of their line. */
  width?: number;
  overrides?: Override[];
};

type Chart = Content & {
  stacked?: boolean;
  /** About how many steps the time range is cut into. */
  steps?: number;
  style?: GraphFieldConfig;
  /** Adds each line's mean to the legend. That suits rates, but a mean of percentiles is no percentile. */
  means?: boolean;
  /** What the numbers count, for a unit that Grafana writes as a bare number. */
  counts?: string;
};

export const TOKENS_PER_SECOND = 'count:tok/s';
export const PER_SECOND = 'count:/s';
export const SHARE = 'percentunit';
/** Grafana's unit `s` would label an axis "50 s, 1.25 mins, 1.67 mins". */
export const WHOLE_SECONDS = 'suffix:s';

const FINE = 240;
/** For percentiles and ratios, which are noise unless each step holds many requests. */
export const COARSE = 80;

/** SQL that groups by time leaves steps empty when they are shorter than the time between scrapes. */
export const BRIDGE_SCRAPES = { spanNulls: 300_000 };

// Grafana shows these texts whatever the reason for an empty panel, so they give none. The backend's notice does.
const SEE_NOTICE = 'in this range. The ⓘ above says why';

export const noSamples = (family: string): string => `No ${family} ${SEE_NOTICE}`;

/** For histograms, which are also empty while a serve is idle. */
export const noObservations = (family: string): string => `No observations of ${family} ${SEE_NOTICE}`;

function override(id: string, options: string, properties: Properties): Override {
  return { matcher: { id, options }, properties: Object.entries(properties).map(([id, value]) => ({ id, value })) };
}

export const named = (name: string, properties: Properties): Override => override('byName', name, properties);

/** Unlike `named`, it sees only a field's title if it has one. */
export const matching = (pattern: RegExp, properties: Properties): Override =>
  override('byRegexp', pattern.toString(), properties);

export const colour = (fixedColor: string): Properties => ({ color: { mode: FieldColorModeId.Fixed, fixedColor } });

export const DASHED = { 'custom.lineStyle': { fill: 'dash', dash: [8, 6] } };

/** Grafana 12.2 renamed the option. */
export const HIDDEN_COLUMN = { 'custom.hidden': true, 'custom.hideFrom.viz': true };

export const widths = (pixels: Record<string, number>): Override[] =>
  Object.entries(pixels).map(([column, width]) => named(column, { 'custom.width': width }));

/** The columns of a summary that are for programs: a quantile's text has its number and its bounds. */
export const SUMMARY_COLUMNS = [
  matching(/_(lower|upper)$|^(from|to)_ms$/, HIDDEN_COLUMN),
  ...['first_token_p99', 'request_latency_p99', 'first_seen'].map((name) => named(name, HIDDEN_COLUMN)),
  named('kv_cache_peak', { unit: SHARE, decimals: 0 }),
  named('last_seen', { unit: 'dateTimeFromNow' }),
];

export const DISTRIBUTION_COLOURS = [
  matching(/^average/, colour('blue')),
  matching(/^p50/, colour('green')),
  matching(/^p90/, colour('orange')),
  matching(/^p99/, colour('purple')),
];

/** Grafana also prints `noValue` for every null cell and tooltip entry, where the panel's explanation would be wrong. */
const NULL_AS_DASH = matching(/.*/, { noValue: '–' });

function draft(type: string, content: Content, defaults: FieldConfigSource['defaults'], options: object): Draft {
  const { title, description, queries, width, unit = 'short', empty, overrides = [] } = content;
  return {
    type,
    title,
    description,
    queries,
    width,
    fieldConfig: {
      defaults: { unit, noValue: empty, ...defaults },
      // A unit from the data source wins over the panel's default, but not over an override.
      overrides: [NULL_AS_DASH, override('byType', 'number', { unit }), ...overrides],
    },
    options: { ...options },
  };
}

function chart(type: 'timeseries' | 'trend', content: Chart): Draft {
  const custom: GraphFieldConfig = {
    drawStyle: GraphDrawStyle.Line,
    lineWidth: content.stacked ? 1 : 2,
    fillOpacity: content.stacked ? 45 : 0,
    showPoints: VisibilityMode.Auto,
    pointSize: 4,
    axisSoftMin: 0,
    axisLabel: content.counts,
    axisSoftMax: content.unit === SHARE ? 1 : undefined,
    stacking: { mode: content.stacked ? StackingMode.Normal : StackingMode.None, group: 'A' },
    ...content.style,
  };
  const options: ChartOptions = {
    legend: {
      showLegend: true,
      displayMode: LegendDisplayMode.List,
      placement: 'bottom',
      calcs: content.means ? ['mean'] : [],
    },
    tooltip: { mode: TooltipDisplayMode.Multi, sort: SortOrder.Descending },
  };
  const defaults = {
    color: { mode: FieldColorModeId.PaletteClassic },
    custom: { ...custom },
    // On a trend panel these would also bound the x axis.
    ...(content.unit === SHARE && type === 'timeseries' && { min: 0, max: 1 }),
  };
  return { ...draft(type, content, defaults, options), maxDataPoints: content.steps ?? FINE };
}

export const timeseries = (content: Chart): Draft => chart('timeseries', content);

/** Grafana's trend panel takes one frame, whose first numeric field is the x axis and must ascend. */
export const trend = (content: Chart): Draft => chart('trend', content);

/** With `hasCaption`, the series' name stands above its number. */
export function stat(content: Content, hasCaption = false): Draft {
  const options: Partial<StatOptions> = {
    reduceOptions: { calcs: ['lastNotNull'], values: false },
    colorMode: BigValueColorMode.None,
    graphMode: BigValueGraphMode.None,
    justifyMode: BigValueJustifyMode.Center,
    textMode: hasCaption ? BigValueTextMode.ValueAndName : BigValueTextMode.Auto,
    text: hasCaption ? { titleSize: 12 } : undefined,
    orientation: VizOrientation.Auto,
    wideLayout: false,
  };
  return draft('stat', content, {}, options);
}

/** `custom` has options for every column. */
export function table(content: Content, custom: Properties = {}): Draft {
  const options: Partial<TableOptions> = { showHeader: true, cellHeight: TableCellHeight.Sm };
  // Grafana would abbreviate text that looks like a number, such as the job 12345, in cells and in links.
  const overrides = [override('byType', 'string', { unit: 'string' }), ...(content.overrides ?? [])];
  return draft('table', { ...content, overrides }, { custom: { minWidth: 70, ...custom } }, options);
}

export function heatmap(content: Content): Draft {
  const options: Partial<HeatmapOptions> = {
    calculate: false,
    rowsFrame: { layout: HeatmapCellLayout.le, value: 'Requests' },
    color: { scheme: 'Oranges', fill: 'dark-orange', exponent: 0.5, steps: 64, reverse: false },
    cellGap: 1,
    filterValues: { le: 1e-9 },
    yAxis: { unit: 'short', axisLabel: 'Tokens' },
    legend: { show: true },
    tooltip: { mode: TooltipDisplayMode.Single, yHistogram: true },
  };
  return { ...draft('heatmap', content, {}, options), maxDataPoints: 60 };
}

export function logs(content: Content): Draft {
  const options: Partial<LogsOptions> = {
    showTime: true,
    showLabels: false,
    wrapLogMessage: true,
    enableLogDetails: true,
    showLogContextToggle: true,
    sortOrder: LogsSortOrder.Descending,
  };
  return draft('logs', content, {}, options);
}
