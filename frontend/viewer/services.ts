// Stand-ins for the services that Grafana's app gives its packages, over the routes of `serve`.
import {
  type DataQueryRequest,
  type DataQueryResponse,
  type DataSourceApi,
  type DataSourceInstanceSettings,
  EventBusSrv,
  LoadingState,
  type PanelData,
  type TypedVariableModel,
} from '@grafana/data';
import { initPluginTranslations } from '@grafana/i18n';
import {
  type BackendSrv,
  type DataSourceSrv,
  setAppEvents,
  setBackendSrv,
  setDataSourceSrv,
  setRunRequest,
  setTemplateSrv,
  toDataQueryError,
} from '@grafana/runtime';
import { getLogger, initializeLoggersRegistry } from '@grafana/runtime/unstable';
import { sceneGraph, type SceneObject } from '@grafana/scenes';
import { catchError, defer, map, type Observable, of, startWith } from 'rxjs';
import type { Plugin } from './plugin';
import { observeRequest } from './request';

export const DATASOURCE = { type: 'finelog-vllm-datasource', uid: 'finelog' };

function runRequest(
  datasource: DataSourceApi,
  sent: DataQueryRequest,
  variableQuery?: DataSourceApi['query'],
): Observable<PanelData> {
  const query = variableQuery ?? datasource.query.bind(datasource);
  // Grafana doesn't filter a variable's query, which can be plain text.
  const targets = variableQuery
    ? sent.targets
    : sent.targets.filter((target) => !target.hide && (datasource.filterQuery?.(target) ?? true));
  const blank = { series: [], request: sent, timeRange: sent.range };
  return defer(() => query({ ...sent, targets })).pipe(
    catchError((error): Observable<DataQueryResponse> => of({ data: [], error: toDataQueryError(error) })),
    map(({ data, error, errors }): PanelData => {
      return { ...blank, series: data, error, errors, state: error ? LoadingState.Error : LoadingState.Done };
    }),
    startWith({ ...blank, state: LoadingState.Loading }),
  );
}

function activeScene(): SceneObject | undefined {
  return (window as { __grafanaSceneContext?: SceneObject }).__grafanaSceneContext;
}

export async function installServices(plugin: Plugin): Promise<void> {
  initializeLoggersRegistry();
  // Each look-up would warn that it used DataSourceSrv, the only registry that can be filled from outside Grafana.
  getLogger('grafana/runtime.plugins.datasource').logWarning = () => undefined;
  await initPluginTranslations('grafana');
  setAppEvents(new EventBusSrv());
  setBackendSrv({ fetch: observeRequest } as unknown as BackendSrv);
  setRunRequest(runRequest);

  // As in Grafana, interpolation is that of @grafana/scenes.
  setTemplateSrv({
    replace: (text = '', scopedVars, format) => {
      const scene = (scopedVars?.__sceneObject?.value.valueOf() as SceneObject | undefined) ?? activeScene();
      return scene ? sceneGraph.interpolate(scene, text, scopedVars, format as string) : text;
    },
    getVariables: () =>
      (activeScene()?.state.$variables?.state.variables ?? []).map(
        ({ state }) => state as unknown as TypedVariableModel,
      ),
    containsTemplate: (text = '') => text.includes('$'),
    updateTimeRange: () => undefined,
  });

  const settings: DataSourceInstanceSettings = {
    ...DATASOURCE,
    name: 'Finelog',
    meta: plugin.meta,
    access: 'proxy',
    readOnly: true,
    isDefault: true,
    jsonData: {},
  };
  const datasource = new plugin.DataSourceClass(settings);
  datasource.components = plugin.components;
  const datasources: Partial<DataSourceSrv> = {
    get: async () => datasource,
    getInstanceSettings: () => settings,
    getList: () => [settings],
  };
  setDataSourceSrv(datasources as DataSourceSrv);
}
