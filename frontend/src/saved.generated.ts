// What the backend accepts as saved queries and settings.
// `make generate` writes this file from crates/engine/src/saved. Do not edit it.

export type QueryType = "metric" | "sql" | "chart" | "summary" | "logs" | "promql" | "diagnose" | "label_values" | "metric_names";

export type MetricFunction = "rate" | "increase" | "total" | "lifetime" | "avg" | "min" | "max" | "last" | "quantile" | "mean" | "share_below" | "heatmap";

export type Aggregation = "sum" | "avg" | "min" | "max";

export type Basis = "auto" | "buckets" | "requests";

export type SqlFormat = "table" | "time_series";

export type PromqlFormat = "time_series" | "table" | "heatmap";

export type ChartName = "batch_size" | "request_status" | "kv_cache" | "first_token_latency" | "prefill_speed" | "decode_speed" | "request_latency" | "mean_batch_size" | "token_throughput" | "settings" | "stalled" | "restarts" | "gaps" | "since_start" | "slowest_requests" | "latency_by_time" | "latency_by_prompt" | "latency_by_output" | "goodput_share" | "goodput_rate" | "concurrency" | "outside_engine";

export type NumberOrText = number | string;

export type TextOrList = string | Array<string>;

export type SavedFilter = { key: string, operator?: string, value?: NumberOrText, values?: Array<NumberOrText>, };

export type SavedMetric = { metric?: string, function?: MetricFunction, aggregation?: Aggregation, quantiles?: Array<number>, threshold?: NumberOrText, bounds?: boolean, basis?: Basis, cumulative?: boolean, filters?: Array<SavedFilter>, groupBy?: Array<string>, instant?: boolean, legend?: string, };

export type SavedSql = { rawSql?: string, format?: SqlFormat, legend?: string, with?: { [key in string]: SavedMetric }, origin?: SavedMetric, };

export type SavedChart = { chart?: ChartName, baseline?: NumberOrText, basis?: Basis, instant?: boolean, firstTokenLimit?: NumberOrText, perTokenLimit?: NumberOrText, };

export type SavedSummary = { groupBy?: Array<string>, measures?: Array<string>, basis?: Basis, baseline?: NumberOrText, };

export type SavedLogs = { search?: NumberOrText, regex?: NumberOrText, limit?: NumberOrText, before?: string, after?: string, volume?: boolean, };

export type SavedPromql = { expr?: string, instant?: boolean, legend?: string, resultFormat?: PromqlFormat, minStep?: string, };

export type SavedLabelValues = { key?: string, metric?: string, };

export type SavedEnvelope = { queryType?: QueryType, filters?: Array<SavedFilter>, adHocFilters?: Array<SavedFilter>, table?: string, keep?: string, };

export type SavedSettings = { source?: string, table?: string, lookback?: string, workers?: TextOrList, endpoint?: string, region?: string, tlsCaCert?: string, };

export type SavedSecrets = { accessKeyId?: string, secretAccessKey?: string, sessionToken?: string, serviceAccountKey?: string, token?: string, proxyToken?: string, workerToken?: string, };

export type SavedLimits = { [key in keyof typeof DEFAULT_LIMITS]?: NumberOrText };

export const DEFAULT_LIMITS = {"timeoutSeconds":60,"memoryMiB":1024,"cacheMiB":512,"maxConcurrentQueries":16,"maxRows":1000000,"maxAnswerMiB":64,"maxSeries":2000} as const;

export const OPERATORS = ["=","!=","=~","!~","=|","!=|","<","<=",">",">="] as const;

export const MEASURES = {"duration":"Duration","replicas":"Replicas","requests":"Requests","failed_requests":"Failed requests","prompt_tokens":"Prompt tokens","generated_tokens":"Generated tokens","preemptions":"Preemptions","request_rate":"Request rate","prompt_token_rate":"Prompt throughput","generated_token_rate":"Output throughput","running_mean":"Running, mean","waiting_mean":"Waiting, mean","kv_cache_peak":"KV cache, peak","queue_time_mean":"Queue time, mean","first_token_mean":"First token, mean","first_token_p50":"First token, p50","first_token_p99":"First token, p99","time_per_output_token_mean":"Per output token, mean","time_per_output_token_p50":"Per output token, p50","time_per_output_token_p99":"Per output token, p99","inter_token_mean":"Inter-token, mean","inter_token_p99":"Inter-token, p99","request_latency_mean":"Request, mean","request_latency_p50":"Request, p50","request_latency_p99":"Request, p99","prefill_speed":"Prefill speed","decode_speed":"Decode speed"} as const;

export const REQUEST_HISTOGRAMS = ["time_to_first_token_seconds","e2e_request_latency_seconds","request_queue_time_seconds","request_prefill_time_seconds","request_decode_time_seconds","request_inference_time_seconds","request_time_per_output_token_seconds","request_prompt_tokens","request_generation_tokens"] as const;

export const DEFAULT_LINES = 1000;

export const ALL = "$__all";
