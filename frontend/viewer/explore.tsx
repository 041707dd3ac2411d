// Explore: the plugin's query editor, above the query's result and the editor's help.
import { CoreApp } from '@grafana/data';
import { sceneGraph, SceneQueryRunner } from '@grafana/scenes';
import type { DataQuery } from '@grafana/schema';
import { Button } from '@grafana/ui';
import React, { useState } from 'react';
import type { Page } from './App';
import { Scene } from './Scene';
import { DATASOURCE } from './services';
import { type EditorProps, Result, savedQuery, saveQuery, toWorkbench } from './workbench';

function startingQuery(): DataQuery {
  return { refId: 'A', ...savedQuery() };
}

function QueryBench({ model, datasource }: EditorProps) {
  const runner = sceneGraph.getData(model) as SceneQueryRunner;
  const { queries, data } = runner.useState();
  const { value: range } = sceneGraph.getTimeRange(model).useState();
  const [helpShown, setHelpShown] = useState(false);
  const { QueryEditor, QueryEditorHelp } = datasource.components ?? {};
  const query = queries[0] ?? startingQuery();
  const onChange = (next: DataQuery) => {
    saveQuery(next);
    runner.setState({ queries: [next] });
  };
  return (
    <>
      {QueryEditor && (
        <QueryEditor
          {...{ datasource, query, range, data, onChange }}
          app={CoreApp.PanelEditor}
          onRunQuery={() => runner.runQueries()}
        />
      )}
      <Result model={model} />
      <div>
        <Button
          variant="secondary"
          icon="question-circle"
          aria-expanded={helpShown}
          onClick={() => setHelpShown(!helpShown)}
        >
          Help
        </Button>
      </div>
      {helpShown && QueryEditorHelp && (
        <QueryEditorHelp
          datasource={datasource}
          query={query}
          onClickExample={(example) => {
            onChange(example);
            runner.runQueries();
          }}
        />
      )}
    </>
  );
}

function toScene() {
  const $data = new SceneQueryRunner({ datasource: DATASOURCE, queries: [startingQuery()], maxDataPoints: 500 });
  return toWorkbench({ Editor: QueryBench, $data });
}

export const explorePage: Page = {
  path: '/explore',
  title: 'Explore',
  content: (span) => <Scene build={toScene} span={span} />,
};
