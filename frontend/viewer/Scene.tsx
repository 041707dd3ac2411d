// Shows a scene, and keeps its variables and its time range in step with the page's address.
import { locationService } from '@grafana/runtime';
import { type EmbeddedScene, SceneTimeRange, UrlSyncManager } from '@grafana/scenes';
import React, { useEffect, useState } from 'react';
import { openingRange, type Span } from './openingRange';

function moveToData(scene: EmbeddedScene, data: Span): void {
  const own = scene.state.$timeRange?.state.value;
  const range = own && openingRange({ from: own.from.valueOf(), to: own.to.valueOf() }, data);
  if (range) {
    const [from, to] = [new Date(range.from).toISOString(), new Date(range.to).toISOString()];
    scene.setState({ $timeRange: new SceneTimeRange({ from, to }) });
  }
}

export function Scene({ build, span }: { build: () => EmbeddedScene; span?: Span }) {
  const [scene] = useState(() => {
    const built = build();
    if (span) {
      moveToData(built, span);
    }
    const sync = new UrlSyncManager({ updateUrlOnInit: false, createBrowserHistorySteps: true });
    sync.initSync(built);
    return { built, sync };
  });
  useEffect(
    () => locationService.getHistory().listen(() => scene.sync.handleNewLocation(locationService.getLocation())),
    [scene],
  );
  return <scene.built.Component model={scene.built} />;
}
