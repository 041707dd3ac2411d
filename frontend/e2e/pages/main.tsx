// Pages for the editors that only Grafana has a place for. They are built for the browser tests, and are not shipped.
import React from 'react';
import { Scene } from '../../viewer/Scene';
import { start } from '../../viewer/start';
import { annotationScene } from './annotation';
import { SettingsPage } from './SettingsPage';
import { variableScene } from './variable';

await start(async (plugin) => [
  { path: '/variable', title: 'Variable', content: (span) => <Scene build={variableScene} span={span} /> },
  { path: '/annotation', title: 'Annotation', content: (span) => <Scene build={annotationScene} span={span} /> },
  { path: '/settings', title: 'Settings', content: () => <SettingsPage plugin={plugin} /> },
]);
