// A page that offers one of the plugin's editors above its result, and keeps the query in its address.
import type { ConfigOverrideRule, DataSourceApi } from '@grafana/data';
import { getDataSourceSrv, locationService } from '@grafana/runtime';
import {
  EmbeddedScene,
  QueryVariable,
  type SceneComponentProps,
  type SceneDataProvider,
  SceneFlexItem,
  SceneFlexLayout,
  sceneGraph,
  SceneObjectBase,
  type SceneObjectState,
  SceneTimeRange,
  type SceneVariable,
  SceneVariableSet,
  VariableValueSelectors,
  VizPanel,
} from '@grafana/scenes';
import type { DataQuery } from '@grafana/schema';
import { Alert, Stack } from '@grafana/ui';
import React, { type ComponentType, useEffect, useState } from 'react';
import { LogVolume } from './logVolume';
import { Notices } from './panels/Notices';
import { DATASOURCE } from './services';
import { TimeControls } from './TimeControls';

const PANEL_OF_FRAME_TYPE: Record<string, string> = {
  'timeseries-multi': 'timeseries',
  'numeric-multi': 'numbers',
  'heatmap-rows': 'heatmap',
  'log-lines': 'logs',
  table: 'table',
};

interface BenchState extends SceneObjectState {
  Editor: ComponentType<EditorProps>;
  /** One for each kind of result. */
  panels: VizPanel[];
  volume: LogVolume;
}

class Bench extends SceneObjectBase<BenchState> {
  static Component = BenchRenderer;
}

export interface EditorProps {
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
export function savedQuery(): DataQuery | undefined {
  return fromAddress<DataQuery>('query') ?? linkedPane().queries?.[0];
}

function startingRange(): SceneTimeRange {
  const { from = 'now-1h', to = 'now' } = linkedPane().range ?? {};
  const asTime = (text: string) => (/^\d+$/.test(text) ? new Date(Number(text)).toISOString() : text);
  return new SceneTimeRange({ from: asTime(from), to: asTime(to) });
}

export function saveQuery(query: DataQuery): void {
  locationService.partial({ query: JSON.stringify(query) }, true);
}

function BenchRenderer({ model }: SceneComponentProps<Bench>) {
  const [datasource, setDatasource] = useState<DataSourceApi>();
  useEffect(() => void getDataSourceSrv().get().then(setDatasource), []);
  const { Editor } = model.state;
  return (
    <Stack direction="column" gap={2} grow={1} minWidth={0}>
      {datasource && <Editor model={model} datasource={datasource} />}
    </Stack>
  );
}

export function Result({ model }: { model: Bench }) {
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

interface Parts {
  Editor: ComponentType<EditorProps>;
  /** What the result is drawn from. */
  $data?: SceneDataProvider;
  variables?: SceneVariable[];
  overrides?: ConfigOverrideRule[];
}

export function toWorkbench({ Editor, $data, variables = [], overrides = [] }: Parts): EmbeddedScene {
  const jobs = { refId: 'job', queryType: 'label_values', key: 'job_id', metric: 'num_requests_running' };
  const job = new QueryVariable({
    name: 'job',
    description: 'It narrows only a query that uses $job, as in the filter job_id = $job.',
    datasource: DATASOURCE,
    query: jobs,
    isMulti: true,
    includeAll: true,
    defaultToAll: true,
    allValue: '$__all',
    refresh: 2,
  });
  const body = new Bench({
    Editor,
    $data,
    volume: new LogVolume(),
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
    $variables: new SceneVariableSet({ variables: [job, ...variables] }),
    controls: [new VariableValueSelectors({}), new TimeControls()],
    body: new SceneFlexLayout({ children: [new SceneFlexItem({ body })] }),
  });
}
