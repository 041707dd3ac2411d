// Which options suit a metric and a function, so that the builder never saves a query that the backend refuses.
import { type Aggregation, type MetricFunction, type MetricSelection, REQUEST_HISTOGRAMS } from './query';

/** A metric as the backend's `metrics` resource describes it. */
export interface Metric {
  name: string;
  type: 'counter' | 'gauge' | 'histogram' | 'summary';
  unit?: string | null;
  description?: string | null;
  functions: MetricFunction[];
  defaultFunction: MetricFunction;
  defaultAggregation?: Aggregation | null;
}

type Option = 'aggregation' | 'quantiles' | 'threshold' | 'bounds' | 'cumulative';

export const FUNCTIONS: Record<MetricFunction, { description: string; options: Option[] }> = {
  rate: { description: 'Increase per second', options: [] },
  increase: { description: 'Increase within each step', options: ['cumulative'] },
  total: { description: 'All work within each step, across restarts', options: ['cumulative'] },
  lifetime: { description: 'All work so far, across restarts', options: [] },
  avg: { description: 'Average over time', options: ['aggregation'] },
  min: { description: 'Lowest value over time', options: ['aggregation'] },
  max: { description: 'Highest value over time', options: ['aggregation'] },
  last: { description: 'Latest value', options: ['aggregation'] },
  quantile: {
    description: 'Percentiles, of single requests or from buckets',
    options: ['quantiles', 'bounds', 'cumulative'],
  },
  mean: { description: 'Exact average of the observations', options: ['cumulative'] },
  share_below: { description: 'Share at or under a threshold', options: ['threshold', 'cumulative'] },
  heatmap: { description: 'Observations per bucket', options: ['cumulative'] },
};

const DEFAULT_QUANTILES = [0.5, 0.9, 0.99];

export function hasOption(fn: MetricFunction | undefined, option: Option): boolean {
  // A query written by hand can name a function that doesn't exist.
  return fn !== undefined && fn in FUNCTIONS && FUNCTIONS[fn].options.includes(option);
}

/** Whether single requests can stand in for the metric. */
export function hasBasis(metric: string | undefined): boolean {
  return REQUEST_HISTOGRAMS.some((name) => name === metric);
}

/** Sets the function, drops the options that it doesn't take and fills in those that it needs. */
export function withFunction<T extends MetricSelection>(selection: T, fn: MetricFunction | undefined): T {
  const kept = <V>(option: Option, value: V) => (hasOption(fn, option) ? value : undefined);
  return {
    ...selection,
    function: fn,
    aggregation: kept('aggregation', selection.aggregation),
    quantiles: kept('quantiles', selection.quantiles ?? DEFAULT_QUANTILES),
    threshold: kept('threshold', selection.threshold ?? 1),
    bounds: kept('bounds', selection.bounds),
    cumulative: kept('cumulative', selection.cumulative),
  };
}

/** Sets the metric, keeping the function if it still suits. `metric` is missing for a variable or an unlisted name. */
export function withMetric<T extends MetricSelection>(selection: T, name: string, metric: Metric | undefined): T {
  const suits = selection.function !== undefined && metric?.functions.includes(selection.function);
  // The aggregation goes back to the default: a sum suits request counts but is wrong for a ratio.
  const renamed = {
    ...selection,
    metric: name,
    aggregation: undefined,
    basis: hasBasis(name) ? selection.basis : undefined,
  };
  return withFunction(renamed, suits ? selection.function : metric?.defaultFunction);
}

/** The fields that decide a metric query's numbers, apart from its filters. */
export function computationOf(selection: MetricSelection): MetricSelection {
  const {
    metric,
    function: fn,
    aggregation,
    quantiles,
    threshold,
    bounds,
    basis,
    cumulative,
    groupBy,
    instant,
  } = selection;
  return { metric, function: fn, aggregation, quantiles, threshold, bounds, basis, cumulative, groupBy, instant };
}

/** Such as "rate of generation_tokens_total". */
export function selectionName({ function: fn, metric = '' }: MetricSelection): string {
  return fn ? `${fn} of ${metric}` : metric;
}

/** Reads `0.99`, `p99` or `99%`. A bare `99` is refused, since `1` could then mean either end of the scale. */
export function parseQuantile(text: string): number | undefined {
  const [, p, digits, percent] = /^(p?)(\d*\.?\d+)(%?)$/i.exec(text.trim()) ?? [];
  const quantile = Number(p || percent ? `${digits}e-2` : digits);
  return quantile >= 0 && quantile <= 1 ? quantile : undefined;
}

export function toThreshold(text: string): number | string {
  return text.trim() !== '' && Number.isFinite(Number(text)) ? Number(text) : text;
}

export function quantileName(quantile: number): string {
  return `p${Number((quantile * 100).toPrecision(12))}`;
}

const UNIT_NAMES: Record<string, string> = {
  s: 'seconds',
  ms: 'milliseconds',
  percentunit: 'ratio',
  short: '',
  none: '',
};

/** The metric's type and unit in words, such as "histogram, seconds". */
export function typeAndUnit({ type, unit }: Metric): string {
  return [type, unit && (UNIT_NAMES[unit] ?? unit)].filter(Boolean).join(', ');
}
