// The lists that the backend offers to the editors, limited to a time range and to the filters chosen so far.
import type { TimeRange } from '@grafana/data';
import type { Metric } from './metrics';
import type { Filter, Query, SqlFormat } from './query';

export interface Schema {
  tables: Array<{ name: string; columns: Array<{ name: string; type: string }> }>;
  functions: string[];
  macros: Array<{ name: string; usage: string; description: string }>;
}

export interface GeneratedSql {
  /** With macros, for the SQL editor. The filters stay outside it, so that their variables keep working. */
  sql: string;
  /** Self-contained, for `finelog query`. */
  portable: string;
  format: SqlFormat;
}

export interface PromqlMetric {
  name: string;
  type: string;
  help: string;
}

export interface PromqlFunction {
  name: string;
  signature: string;
}

/** What a list is limited to. Variables have already been replaced. */
export interface Scope {
  range: TimeRange;
  /** Without one, those that hold vLLM's rows. */
  table?: string;
  metric?: string;
  filters?: Filter[];
  /** A PromQL selector, for the lists of PromQL. */
  match?: string;
}

/** Sends a GET, or a POST if there is a body. */
type Send = (path: string, body?: object) => Promise<unknown>;

/** Long enough to serve the keystrokes of one search, short enough that a new job soon shows up. */
const FRESH_MS = 30_000;

/** Listed first: in alphabetical order they would lie under dozens of Ray's and the collector's labels. */
const MAIN_LABELS = ['job_id', 'model_name', 'replica', 'cluster'];

export class Resources {
  private readonly answers = new Map<string, { expires: number; answer: Promise<unknown> }>();

  constructor(private readonly send: Send) {}

  /** The tables that a metric query can name. */
  tables(): Promise<string[]> {
    return this.ask('tables');
  }

  metrics({ range, table, filters }: Scope): Promise<Metric[]> {
    return this.ask('metrics', body({ range, table, filters }));
  }

  async labels(scope: Scope): Promise<string[]> {
    const labels = await this.ask<string[]>('labels', body(scope));
    return [...new Set([...MAIN_LABELS.filter((label) => labels.includes(label)), ...labels])];
  }

  labelValues(key: string, scope: Scope): Promise<string[]> {
    return this.ask('label-values', { ...body(scope), key });
  }

  promqlFunctions({ range }: Scope): Promise<PromqlFunction[]> {
    return this.ask('promql/functions', body({ range }));
  }

  promqlMetrics(scope: Scope): Promise<PromqlMetric[]> {
    return this.ask('promql/metrics', body(scope));
  }

  promqlLabels(scope: Scope): Promise<string[]> {
    return this.ask('promql/labels', body(scope));
  }

  promqlLabelValues(key: string, scope: Scope): Promise<string[]> {
    return this.ask('promql/label-values', { ...body(scope), key });
  }

  schema(): Promise<Schema> {
    return this.ask('schema');
  }

  sql(query: Query, range: TimeRange, intervalMs: number): Promise<GeneratedSql> {
    return this.ask('sql', { query, from: range.from.valueOf(), to: range.to.valueOf(), intervalMs });
  }

  private ask<T>(path: string, request?: object): Promise<T> {
    const now = Date.now();
    for (const [key, { expires }] of this.answers) {
      if (expires <= now) {
        this.answers.delete(key);
      }
    }
    const key = JSON.stringify([path, request]);
    let answer = this.answers.get(key)?.answer;
    if (answer === undefined) {
      answer = this.send(path, request).catch((error: unknown) => {
        this.answers.delete(key);
        throw new Error(messageOf(error));
      });
      this.answers.set(key, { expires: now + FRESH_MS, answer });
    }
    return answer as Promise<T>;
  }
}

function body({ range, table, metric, filters = [], match }: Scope): object {
  return { from: range.from.valueOf(), to: range.to.valueOf(), table, metric: metric || undefined, filters, match };
}

/** Grafana rejects with a plain object that holds the backend's answer in `data`. */
export function messageOf(error: unknown): string {
  const { data, message, statusText } = Object(error) as {
    data?: { message?: string };
    message?: string;
    statusText?: string;
  };
  return data?.message || message || statusText || 'The request failed';
}
