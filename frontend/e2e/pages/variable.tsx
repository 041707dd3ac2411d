// The plugin's variable editor, above the values that it gives.
import type { CustomVariableSupport, DataSourceApi } from '@grafana/data';
import { type EmbeddedScene, QueryVariable, sceneGraph } from '@grafana/scenes';
import type { DataQuery } from '@grafana/schema';
import { Alert, Stack, Tag } from '@grafana/ui';
import React from 'react';
import { DATASOURCE } from '../../viewer/services';
import { type EditorProps, savedQuery, saveQuery, toWorkbench } from '../../viewer/workbench';

function VariableBench({ model, datasource }: EditorProps) {
  const variable = sceneGraph.lookupVariable('variable', model) as QueryVariable;
  const { query, options, error } = variable.useState();
  const { value: range } = sceneGraph.getTimeRange(model).useState();
  const Editor = (datasource.variables as CustomVariableSupport<DataSourceApi>).editor;
  const onChange = (next: DataQuery) => {
    saveQuery(next);
    variable.setState({ query: next });
    variable
      .validateAndUpdate()
      .subscribe({ error: (failure) => variable.setState({ error: failure, loading: false }) });
  };
  return (
    <>
      <Editor {...{ datasource, range, onChange }} query={query as DataQuery} onRunQuery={() => undefined} />
      {error && <Alert title="Query error">{error.message}</Alert>}
      <section aria-label="Preview of values">
        <Stack wrap="wrap">
          {options.map(({ label, value }) => (
            <Tag key={String(value)} name={label} colorIndex={9} data-testid="option" title={String(value)} />
          ))}
        </Stack>
      </section>
    </>
  );
}

export function variableScene(): EmbeddedScene {
  const query = savedQuery() ?? '';
  const variable = new QueryVariable({ name: 'variable', datasource: DATASOURCE, query, hide: 2, refresh: 2 });
  return toWorkbench({ Editor: VariableBench, variables: [variable] });
}
