// Runs the query of a dashboard variable and turns its table into the variable's options.
import { CustomVariableSupport, type DataQueryRequest, type DataQueryResponse } from '@grafana/data';
import { map, type Observable, of } from 'rxjs';
import type { DataSource } from './datasource';
import { VariableEditor } from './editors/VariableEditor';
import { isRunnable, type SavedQuery } from './query';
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
    return this.datasource
      .query({ ...request, targets })
      .pipe(map((response) => ({ ...response, data: response.data.map(toVariableOptions) })));
  }
}
