// The histogram that Explore draws above a log's lines.
import { hasSupplementaryQuerySupport, LoadingState, SupplementaryQueryType } from '@grafana/data';
import { getDataSourceSrv, getRunRequest } from '@grafana/runtime';
import {
  type SceneComponentProps,
  SceneDataNode,
  sceneGraph,
  SceneObjectBase,
  type SceneObjectState,
  VizPanel,
} from '@grafana/scenes';
import React, { useEffect } from 'react';
import { from, NEVER, switchMap } from 'rxjs';
import { LEVEL_COLOURS } from './panels/LogsPanel';

const TYPE = SupplementaryQueryType.LogsVolume;
const BARS = 60;

export class LogVolume extends SceneObjectBase<SceneObjectState & { panel: VizPanel }> {
  static Component = LogVolumeRenderer;

  constructor() {
    const overrides = Object.entries(LEVEL_COLOURS).map(([options, fixedColor]) => ({
      matcher: { id: 'byName', options },
      properties: [{ id: 'color', value: { mode: 'fixed', fixedColor } }],
    }));
    const custom = { drawStyle: 'bars', barAlignment: 1, fillOpacity: 100, stacking: { mode: 'normal', group: 'A' } };
    const fieldConfig = { defaults: { min: 0, custom }, overrides };
    super({
      panel: new VizPanel({ title: 'Logs volume', pluginId: 'timeseries', fieldConfig, $data: new SceneDataNode() }),
    });
  }
}

function LogVolumeRenderer({ model }: SceneComponentProps<LogVolume>) {
  const { panel } = model.state;
  const { data } = sceneGraph.getData(model).useState();
  const request = data?.state === LoadingState.Done ? data.request : undefined;
  useEffect(() => {
    const volume = from(getDataSourceSrv().get()).pipe(
      switchMap((datasource) => {
        const own =
          request &&
          hasSupplementaryQuerySupport(datasource, TYPE) &&
          datasource.getSupplementaryRequest?.(TYPE, request);
        const intervalMs = own ? Math.ceil(own.range.to.diff(own.range.from) / BARS / 1000) * 1000 : 0;
        return own ? getRunRequest()(datasource, { ...own, intervalMs }) : NEVER;
      }),
    );
    const subscription = volume.subscribe((answer) => panel.state.$data?.setState({ data: answer }));
    return () => subscription.unsubscribe();
  }, [panel, request]);
  return (
    <div style={{ height: 180 }}>
      <panel.Component model={panel} />
    </div>
  );
}
