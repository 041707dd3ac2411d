// What the backend accepts as saved queries and settings.
// `make generate` writes this file from crates/engine/src/saved. Do not edit it.

export type QueryType = "metric" | "sql" | "diagnose" | "label_values" | "metric_names";

export type MetricFunction = "rate" | "increase" | "total" | "lifetime" | "avg" | "min" | "max" | "last" | "quantile" | "mean" | "share_below" | "heatmap";

export type Aggregation = "sum" | "avg" | "min" | "max";

export type SqlFormat = "table" | "time_series";

export type NumberOrText = number | string;

export type TextOrList = string | Array<string>;

export type SavedFilter = { key: string, operator?: string, value?: NumberOrText, values?: Array<NumberOrText>, };

export type SavedMetric = { metric?: string, function?: MetricFunction, aggregation?: Aggregation, quantiles?: Array<number>, threshold?: NumberOrText, bounds?: boolean, cumulative?: boolean, filters?: Array<SavedFilter>, groupBy?: Array<string>, instant?: boolean, legend?: string, };

export type SavedSql = { rawSql?: string, format?: SqlFormat, legend?: string, with?: { [key in string]: SavedMetric }, };

export type SavedLabelValues = { key?: string, metric?: string, };

export type SavedEnvelope = { queryType?: QueryType, filters?: Array<SavedFilter>, adHocFilters?: Array<SavedFilter>, };

export type SavedSettings = { source?: string, table?: string, lookback?: string, workers?: TextOrList, endpoint?: string, region?: string, tlsCaCert?: string, };

export type SavedSecrets = { accessKeyId?: string, secretAccessKey?: string, sessionToken?: string, serviceAccountKey?: string, token?: string, proxyToken?: string, workerToken?: string, };

export type SavedLimits = { [key in keyof typeof DEFAULT_LIMITS]?: NumberOrText };

export const DEFAULT_LIMITS = {"timeoutSeconds":60,"memoryMiB":1024,"cacheMiB":512,"maxConcurrentQueries":16,"maxRows":1000000,"maxAnswerMiB":64,"maxSeries":2000} as const;

export const OPERATORS = ["=","!=","=~","!~","=|","!=|"] as const;

export const ALL = "$__all";
