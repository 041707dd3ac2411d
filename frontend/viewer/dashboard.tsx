// Turns a dashboard's JSON into a scene, the structure that Grafana's own dashboards run on.
import {
  type AnnotationQuery,
  type DataTransformerConfig,
  type FieldConfigSource,
  type PluginMeta,
  VariableHide,
} from '@grafana/data';
import {
  AdHocFiltersVariable,
  behaviors,
  ControlsLabel,
  CustomVariable,
  dataLayers,
  DataSourceVariable,
  EmbeddedScene,
  QueryVariable,
  SceneDataLayerSet,
  SceneDataTransformer,
  SceneGridItem,
  SceneGridLayout,
  SceneGridRow,
  SceneQueryRunner,
  SceneReactObject,
  SceneTimeRange,
  type SceneVariable,
  SceneVariableSet,
  TextBoxVariable,
  VariableValueSelectors,
  VizPanel,
} from '@grafana/scenes';
import type { Dashboard, DashboardLink, DataQuery, Panel, RowPanel, VariableModel } from '@grafana/schema';
import { LinkButton, Stack } from '@grafana/ui';
import React from 'react';
import type { Page } from './App';
import { linkTo } from './links';
import { Notices } from './panels/Notices';
import { fetchFile } from './plugin';
import { Scene } from './Scene';
import { TimeControls } from './TimeControls';
import { useLocation } from './useLocation';

export function dashboardPages(meta: PluginMeta): Promise<Page[]> {
  return Promise.all((meta.includes ?? []).map(async ({ path = '' }) => toPage(await (await fetchFile(path)).json())));
}

function toPage(dashboard: Dashboard): Page {
  return {
    path: `/d/${dashboard.uid}`,
    title: (dashboard.title ?? '').replace(/^vLLM (.)/, (_, first: string) => first.toUpperCase()),
    content: (span) => <Scene build={() => toScene(dashboard)} span={span} />,
  };
}

function toVariable(model: VariableModel): SceneVariable {
  const { name, label, description, hide, datasource = null, current, query } = model;
  const common = { name, label, description, hide };
  const choice = {
    ...common,
    value: current?.value ?? '',
    text: current?.text ?? '',
    isMulti: model.multi,
    includeAll: model.includeAll,
    defaultToAll: model.includeAll,
    allValue: model.allValue,
  };
  switch (model.type) {
    case 'query':
      return new QueryVariable({
        ...choice,
        datasource,
        query: query as string,
        refresh: model.refresh,
        sort: model.sort,
      });
    case 'custom':
      return new CustomVariable({ ...choice, query: String(query) });
    case 'datasource':
      // There is only one to choose.
      return new DataSourceVariable({ ...choice, pluginId: String(query), hide: VariableHide.hideVariable });
    case 'textbox':
      return new TextBoxVariable({ ...common, value: String(current?.value ?? query) });
    case 'adhoc':
      return new AdHocFiltersVariable({
        ...common,
        datasource,
        layout: 'combobox',
        supportsMultiValueOperators: true,
        useQueriesAsFilterForOptions: true,
      });
    default:
      throw new Error(`The viewer has no ${model.type} variables, so it can't show $${name}`);
  }
}

function toGridItem(panel: Panel): SceneGridItem {
  const { x, y, w: width, h: height } = panel.gridPos ?? {};
  const runner = new SceneQueryRunner({
    datasource: panel.datasource ?? undefined,
    queries: (panel.targets ?? []) as unknown as DataQuery[],
    minInterval: panel.interval,
    maxDataPoints: panel.maxDataPoints,
    maxDataPointsFromWidth: true,
  });
  const body = new VizPanel({
    key: `panel-${panel.id}`,
    pluginId: panel.type,
    title: panel.title ?? '',
    description: panel.description,
    options: panel.options ?? {},
    fieldConfig: (panel.fieldConfig ?? { defaults: {}, overrides: [] }) as FieldConfigSource,
    displayMode: panel.transparent ? 'transparent' : 'default',
    titleItems: [new Notices({})],
    $data:
      panel.targets &&
      new SceneDataTransformer({
        $data: runner,
        transformations: (panel.transformations ?? []) as DataTransformerConfig[],
      }),
  });
  return new SceneGridItem({ x, y, width, height, body });
}

/** In the JSON, an open row's panels follow it, and a collapsed row's lie inside it. */
function toGrid(panels: Array<Panel | RowPanel>): SceneGridLayout {
  const groups: Array<{ row?: RowPanel; panels: Panel[] }> = [{ panels: [] }];
  for (const panel of panels) {
    if ('collapsed' in panel) {
      groups.push({ row: panel, panels: [...(panel.panels ?? [])] });
    } else {
      groups.at(-1)?.panels.push(panel);
    }
  }
  const children = groups.flatMap(({ row, panels }): Array<SceneGridItem | SceneGridRow> => {
    const items = panels.map(toGridItem);
    return row
      ? [new SceneGridRow({ title: row.title, y: row.gridPos?.y, isCollapsed: row.collapsed, children: items })]
      : items;
  });
  return new SceneGridLayout({ children, isDraggable: false, isResizable: false });
}

function Links({ links }: { links: DashboardLink[] }) {
  useLocation();
  return (
    <Stack wrap="wrap">
      {links.map((link) => (
        <LinkButton
          key={link.title}
          variant="secondary"
          icon="apps"
          href={linkTo(link.url ?? '', { includeVars: Boolean(link.includeVars), keepTime: Boolean(link.keepTime) })}
        >
          {link.title}
        </LinkButton>
      ))}
    </Stack>
  );
}

function LayerSwitch({ layer }: { layer: dataLayers.AnnotationsDataLayer }) {
  const { key, name, data } = layer.useState();
  return (
    <Stack gap={0}>
      <ControlsLabel htmlFor={`data-layer-${key}`} label={name} error={data?.errors?.[0]?.message} />
      <layer.Component model={layer} />
    </Stack>
  );
}

function toScene(dashboard: Dashboard): EmbeddedScene {
  const layers = (dashboard.annotations?.list ?? []).map(
    (query) =>
      new dataLayers.AnnotationsDataLayer({
        name: query.name,
        query: query as AnnotationQuery,
        isEnabled: query.enable,
        isHidden: query.hide,
      }),
  );
  return new EmbeddedScene({
    $timeRange: new SceneTimeRange(dashboard.time),
    $variables: new SceneVariableSet({ variables: (dashboard.templating?.list ?? []).map(toVariable) }),
    $data: new SceneDataLayerSet({ layers }),
    $behaviors: [new behaviors.CursorSync({ sync: dashboard.graphTooltip })],
    controls: [
      new VariableValueSelectors({}),
      ...layers.map((layer) => new SceneReactObject({ reactNode: <LayerSwitch layer={layer} /> })),
      new SceneReactObject({ reactNode: <Links links={dashboard.links ?? []} /> }),
      new TimeControls(),
    ],
    body: toGrid(dashboard.panels ?? []),
  });
}
