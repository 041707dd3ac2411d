// Runs the query of a dashboard variable and turns its table into the variable's options.
import { CustomVariableSupport, type DataQueryRequest, type DataQueryResponse, type ScopedVars } from '@grafana/data';
import { map, type Observable, of } from 'rxjs';
import type { DataSource } from './datasource';
import { VariableEditor } from './editors/VariableEditor';
import { ALL, type Filter, isRunnable, type Query, type SavedQuery, valuesOf } from './query';
import { readVariableQuery } from './savedQuery';
import { toVariableOptions } from './variableOptions';

export class Variables extends CustomVariableSupport<DataSource, SavedQuery> {
  editor = VariableEditor;

  constructor(private readonly datasource: DataSource) {
    super();
    // Some of Grafana's variable runners call `query` detached from this object.
    this.query = this.query.bind(this);
  }

  query(request: DataQueryRequest<SavedQuery>): Observable<DataQueryResponse> {
    const targets = request.targets.map(readVariableQuery).filter(isRunnable);
    if (targets.length === 0) {
      return of({ data: [] });
    }
    const kept = targets.flatMap((target) => this.kept(target, request.scopedVars));
    return this.datasource
      .query({ ...request, targets })
      .pipe(map((response) => ({ ...response, data: response.data.map((frame) => toVariableOptions(frame, kept)) })));
  }

  /** The present values of the variable that `keep` names, but for those that the query's own filters rule out. */
  private kept({ keep, filters }: Query, scopedVars: ScopedVars): string[] {
    if (!keep) {
      return [];
    }
    const lists: Filter[] = [
      { key: '', operator: '=|', values: [`\${${keep}}`] },
      ...(filters ?? []).filter(({ operator }) => operator === '!=|'),
    ];
    const [chosen = [], ...ruledOut] =
      this.datasource.applyTemplateVariables({ refId: '', filters: lists }, scopedVars).filters?.map(valuesOf) ?? [];
    return chosen.filter((value) => !['', ALL, `\${${keep}}`, ...ruledOut.flat()].includes(value));
  }
}
