// Connects Grafana's dashboards, variables, ad hoc filters and annotations to the backend.
import {
  type AdHocVariableFilter,
  type DataFrame,
  type DataQueryRequest,
  type DataQueryResponse,
  type DataSourceApi,
  type DataSourceGetTagKeysOptions,
  type DataSourceGetTagValuesOptions,
  type DataSourceInstanceSettings,
  type DataSourceWithLogsContextSupport,
  type DataSourceWithSupplementaryQueriesSupport,
  getDefaultTimeRange,
  type LogRowContextOptions,
  type LogRowModel,
  type MetricFindValue,
  type QueryFixAction,
  type ScopedVars,
  type SupplementaryQueryOptions,
  SupplementaryQueryType,
  type TimeRange,
} from '@grafana/data';
import { DataSourceWithBackend, getTemplateSrv } from '@grafana/runtime';
import type { DataQuery } from '@grafana/schema';
import { lastValueFrom, map, type Observable } from 'rxjs';
import { AnnotationEditor } from './editors/AnnotationEditor';
import { withLogLinks } from './findingLinks';
import { fromAdHocFilter, interpolateQuery } from './interpolation';
import { contextOf } from './logContext';
import { narrowed, volumeOf, withSearchWords } from './logs';
import { seriesToAnnotations, toAnnotations } from './marks';
import { fromPrometheus } from './promql/imported';
import { isRunnable, type ListSelection, type Query, type SavedQuery } from './query';
import { Resources, type Scope } from './resources';
import { prepareAnnotation, readQuery } from './savedQuery';
import type { Settings } from './settings';
import { Variables } from './variables';

export class DataSource
  extends DataSourceWithBackend<SavedQuery, Settings>
  implements DataSourceWithLogsContextSupport<SavedQuery>, DataSourceWithSupplementaryQueriesSupport<SavedQuery>
{
  // The editors show a failure in place, where Grafana would pop up an alert for each list.
  readonly resources = new Resources((path, body) =>
    body === undefined
      ? this.getResource(path, undefined, { showErrorAlert: false })
      : this.postResource(path, body, { showErrorAlert: false }),
  );

  constructor(settings: DataSourceInstanceSettings<Settings>) {
    super(settings);
    this.variables = new Variables(this);
    this.annotations = { QueryEditor: AnnotationEditor, prepareAnnotation };
  }

  override query(request: DataQueryRequest<SavedQuery>): Observable<DataQueryResponse> {
    if (!('__annotation' in request.scopedVars)) {
      const complete = (frame: DataFrame) => this.complete(frame, request);
      return super.query(request).pipe(map((response) => ({ ...response, data: response.data.map(complete) })));
    }
    const [query] = request.targets.map(readQuery);
    const marksOf = (data: DataFrame[]) => {
      if (query?.queryType === 'promql') {
        return [seriesToAnnotations(data)];
      }
      return query?.queryType === 'diagnose' || query?.queryType === 'chart' ? data.map(toAnnotations) : data;
    };
    // PromQL's marks are made from time series, which is the default format.
    const targets = request.targets.map((target) => ({ ...target, resultFormat: undefined }));
    return super
      .query({ ...request, targets, filters: request.filters ?? this.adHocFilters() })
      .pipe(map((response) => ({ ...response, data: marksOf(response.data) })));
  }

  /** Adds to an answer what only a browser has use for. */
  private complete(frame: DataFrame, { targets, scopedVars }: DataQueryRequest<SavedQuery>): DataFrame {
    const target = targets.find(({ refId }) => refId === frame.refId);
    if (target?.queryType === 'logs' && !target.volume) {
      return withSearchWords(frame, this.applyTemplateVariables(target, scopedVars));
    }
    return target?.queryType === 'diagnose' && frame.fields.length > 0 ? withLogLinks(frame, this.getRef()) : frame;
  }

  getLogRowContext = (row: LogRowModel, options?: LogRowContextOptions): Promise<DataQueryResponse> =>
    lastValueFrom(this.query(contextOf(row, options)));

  getSupportedSupplementaryQueryTypes(): SupplementaryQueryType[] {
    return [SupplementaryQueryType.LogsVolume];
  }

  getSupplementaryQuery({ type }: SupplementaryQueryOptions, saved: SavedQuery): Query | undefined {
    return type === SupplementaryQueryType.LogsVolume ? volumeOf(readQuery(saved)) : undefined;
  }

  getSupplementaryRequest(
    type: SupplementaryQueryType,
    request: DataQueryRequest<SavedQuery>,
  ): DataQueryRequest<SavedQuery> | undefined {
    const targets = request.targets.flatMap((saved) => this.getSupplementaryQuery({ type }, saved) ?? []);
    return targets.length > 0 ? { ...request, targets } : undefined;
  }

  override modifyQuery(saved: SavedQuery, action: QueryFixAction): Query {
    return narrowed(readQuery(saved), action);
  }

  /** Keeps a panel's PromQL, and the expressions on it, when its data source changes from Prometheus to this one. */
  override async importQueries(queries: DataQuery[], origin: DataSourceApi): Promise<SavedQuery[]> {
    if (!origin.type.includes('prometheus')) {
      return [];
    }
    return queries.map((query) =>
      query.datasource?.type === '__expr__'
        ? (query as SavedQuery)
        : { ...fromPrometheus(query), datasource: this.getRef() },
    );
  }

  /** The dashboard's ad hoc filters for this data source. Not every Grafana passes them to an annotation's query. */
  private adHocFilters(): AdHocVariableFilter[] {
    const templates = getTemplateSrv();
    const isOurs = (uid: string | undefined) => uid !== undefined && templates.replace(uid) === this.uid;
    return templates
      .getVariables()
      .flatMap((variable) => (variable.type === 'adhoc' && isOurs(variable.datasource?.uid) ? variable.filters : []));
  }

  override filterQuery(saved: SavedQuery): boolean {
    return isRunnable(readQuery(saved));
  }

  override getQueryDisplayText(saved: SavedQuery): string {
    const query = readQuery(saved);
    switch (query.queryType) {
      case 'metric':
        return query.function ? `${query.function}(${query.metric ?? ''})` : (query.metric ?? '');
      case 'sql':
        return query.rawSql ?? '';
      case 'promql':
        return query.expr ?? '';
      case 'chart':
        return `chart(${query.chart ?? ''})`;
      case 'logs':
        return `logs(${query.search ?? query.regex ?? ''})`;
      default:
        return `${query.queryType}(${query.key ?? ''})`;
    }
  }

  override applyTemplateVariables(saved: SavedQuery, scopedVars: ScopedVars, filters?: AdHocVariableFilter[]): Query {
    return interpolateQuery(
      readQuery(saved),
      (text, format) => getTemplateSrv().replace(text, scopedVars, format),
      filters,
    );
  }

  override async getTagKeys(options?: DataSourceGetTagKeysOptions<SavedQuery>): Promise<MetricFindValue[]> {
    const scope = adHocScope(options);
    const keys = await (isAllPromql(options) ? this.resources.promqlLabels(scope) : this.resources.labels(scope));
    return keys.map((text) => ({ text }));
  }

  override async getTagValues(options: DataSourceGetTagValuesOptions<SavedQuery>): Promise<MetricFindValue[]> {
    const [{ key }, scope] = [options, adHocScope(options)];
    const values = await (isAllPromql(options)
      ? this.resources.promqlLabelValues(key, scope)
      : this.resources.labelValues(key, scope));
    return values.map((text) => ({ text }));
  }

  /** The scope of an editor's lists, with the dashboard's variables at their present values. */
  scope({ metric, filters, match }: ListSelection, range: TimeRange, table?: string): Scope {
    const query = this.applyTemplateVariables({ refId: '', table, metric, filters, expr: match }, {});
    return { range, table: query.table, metric: query.metric, filters: query.filters, match: query.expr };
  }

  /** The dashboard's variables as they are written in a query, such as `$job`. */
  variableNames(): string[] {
    return getTemplateSrv()
      .getVariables()
      .filter(({ type }) => type !== 'adhoc' && type !== 'datasource')
      .map(({ name }) => `$${name}`);
  }
}

/** PromQL has labels of its own, such as `job` and `instance`. A filter on one would empty a query of another type. */
function isAllPromql({ queries = [] }: Pick<DataSourceGetTagKeysOptions<SavedQuery>, 'queries'> = {}): boolean {
  return queries.length > 0 && queries.every((saved) => readQuery(saved).queryType === 'promql');
}

function adHocScope(options?: DataSourceGetTagKeysOptions<SavedQuery>): Scope {
  return { range: options?.timeRange ?? getDefaultTimeRange(), filters: options?.filters?.map(fromAdHocFilter) };
}
