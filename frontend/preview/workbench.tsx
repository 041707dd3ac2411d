// The pages that offer one of the plugin's editors above its result: Explore, a variable and an annotation.
import { type AnnotationQuery, CoreApp, type CustomVariableSupport, type DataSourceApi } from '@grafana/data';
import { getDataSourceSrv, locationService } from '@grafana/runtime';
import {
  dataLayers,
  EmbeddedScene,
  QueryVariable,
  type SceneComponentProps,
  SceneFlexItem,
  SceneFlexLayout,
  sceneGraph,
  SceneObjectBase,
  type SceneObjectState,
  SceneQueryRunner,
  SceneTimeRange,
  SceneVariableSet,
  VariableValueSelectors,
  VizPanel,
} from '@grafana/scenes';
import type { DataQuery } from '@grafana/schema';
import { Alert, Button, Stack, Tag } from '@grafana/ui';
import React, { useEffect, useState } from 'react';
import { LogVolume } from './logVolume';
import { Notices } from './panels/Notices';
import { DATASOURCE } from './services';
import { TimeControls } from './TimeControls';

type Kind = 'query' | 'variable' | 'annotation';

const PANEL_OF_FRAME_TYPE: Record<string, string> = {
  'timeseries-multi': 'timeseries',
  'numeric-multi': 'stat',
  'heatmap-rows': 'heatmap',
  'log-lines': 'logs',
  table: 'table',
};

const EVENT_COLUMNS = [
  {
    matcher: { id: 'byNames', options: { mode: 'exclude', names: ['time', 'timeEnd', 'title', 'text', 'tags'] } },
    properties: [{ id: 'custom.hideFrom.viz', value: true }],
  },
  {
    matcher: { id: 'byName', options: 'timeEnd' },
    properties: [
      { id: 'unit', value: 'dateTimeAsIso' },
      { id: 'custom.align', value: 'left' },
    ],
  },
];

interface BenchState extends SceneObjectState {
  kind: Kind;
  /** One for each kind of result. */
  panels: VizPanel[];
  volume: LogVolume;
}

class Bench extends SceneObjectBase<BenchState> {
  static Component = BenchRenderer;
}

interface EditorProps {
  model: Bench;
  datasource: DataSourceApi;
}

function fromAddress<T>(name: string): T | undefined {
  const json = new URLSearchParams(location.search).get(name);
  try {
    return json === null ? undefined : JSON.parse(json);
  } catch (cause) {
    throw new Error(`The ${name} in the address is not JSON: ${json}`, { cause });
  }
}

/** What a link to Grafana's Explore asks for. */
function linkedPane(): { queries?: DataQuery[]; range?: { from: string; to: string } } {
  return Object.values(fromAddress<Record<string, object>>('panes') ?? {})[0] ?? {};
}

/** The URL's `query` holds the query as JSON, so that a reload or a link shows it again. */
function savedQuery(): DataQuery | undefined {
  return fromAddress<DataQuery>('query') ?? linkedPane().queries?.[0];
}

function startingRange(): SceneTimeRange {
  const { from = 'now-1h', to = 'now' } = linkedPane().range ?? {};
  const asTime = (text: string) => (/^\d+$/.test(text) ? new Date(Number(text)).toISOString() : text);
  return new SceneTimeRange({ from: asTime(from), to: asTime(to) });
}

function saveQuery(query: DataQuery): void {
  locationService.partial({ query: JSON.stringify(query) }, true);
}

function startingQuery(): DataQuery {
  return { refId: 'A', ...savedQuery() };
}

function BenchRenderer({ model }: SceneComponentProps<Bench>) {
  const [datasource, setDatasource] = useState<DataSourceApi>();
  useEffect(() => void getDataSourceSrv().get().then(setDatasource), []);
  const Editor = { query: QueryBench, variable: VariableBench, annotation: AnnotationBench }[model.state.kind];
  return (
    <Stack direction="column" gap={2} grow={1} minWidth={0}>
      {datasource && <Editor model={model} datasource={datasource} />}
    </Stack>
  );
}

function Result({ model }: { model: Bench }) {
  const { data } = sceneGraph.getData(model).useState();
  const pluginId = PANEL_OF_FRAME_TYPE[data?.series[0]?.meta?.type ?? ''] ?? 'table';
  const panel = model.state.panels.find(({ state }) => state.pluginId === pluginId);
  const error = data?.errors?.[0] ?? data?.error;
  return (
    <>
      {error && (
        <Alert title="Query error" bottomSpacing={0}>
          {error.message}
        </Alert>
      )}
      {pluginId === 'logs' && <LogVolume.Component model={model.state.volume} />}
      <div style={{ height: pluginId === 'logs' ? 520 : 360 }}>
        {panel && <panel.Component key={pluginId} model={panel} />}
      </div>
    </>
  );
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

function AnnotationBench({ model, datasource }: EditorProps) {
  const layer = sceneGraph.getData(model) as dataLayers.AnnotationsDataLayer;
  const { query: saved } = layer.useState();
  const { value: range } = sceneGraph.getTimeRange(model).useState();
  const { QueryEditor: Editor, prepareAnnotation } = datasource.annotations ?? {};
  const annotation = prepareAnnotation?.(saved) ?? saved;
  const onChange = (target: DataQuery) => {
    saveQuery(target);
    layer.setState({ query: { ...annotation, target } });
    layer.runLayer();
  };
  return (
    <>
      {Editor && annotation.target && (
        <Editor {...{ datasource, range, onChange }} query={annotation.target} onRunQuery={() => undefined} />
      )}
      <Result model={model} />
    </>
  );
}

export function toWorkbench(kind: Kind): EmbeddedScene {
  const datasource = DATASOURCE;
  // So that the editors have a variable to offer.
  const jobs = { refId: 'job', queryType: 'label_values', key: 'job_id', metric: 'num_requests_running' };
  const variables = [
    new QueryVariable({
      name: 'job',
      datasource,
      query: jobs,
      isMulti: true,
      includeAll: true,
      defaultToAll: true,
      allValue: '$__all',
      refresh: 2,
    }),
    ...(kind === 'variable'
      ? [new QueryVariable({ name: 'variable', datasource, query: savedQuery() ?? '', hide: 2, refresh: 2 })]
      : []),
  ];
  const annotation: AnnotationQuery = {
    name: 'Annotation',
    datasource,
    enable: true,
    iconColor: 'red',
    target: savedQuery(),
  };
  const overrides = kind === 'annotation' ? EVENT_COLUMNS : [];
  const body = new Bench({
    kind,
    volume: new LogVolume(),
    $data:
      kind === 'annotation'
        ? new dataLayers.AnnotationsDataLayer({ name: annotation.name, query: annotation })
        : new SceneQueryRunner({ datasource, queries: [startingQuery()], maxDataPoints: 500 }),
    panels: Object.values(PANEL_OF_FRAME_TYPE).map(
      (pluginId) =>
        new VizPanel({
          title: 'Result',
          pluginId,
          titleItems: [new Notices({})],
          fieldConfig: { defaults: {}, overrides },
        }),
    ),
  });
  return new EmbeddedScene({
    $timeRange: startingRange(),
    $variables: new SceneVariableSet({ variables }),
    controls: [new VariableValueSelectors({}), new TimeControls()],
    body: new SceneFlexLayout({ children: [new SceneFlexItem({ body })] }),
  });
}
