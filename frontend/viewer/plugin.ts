// Loads dist/module.js as Grafana does: as an AMD module that is handed the page's own copies of the shared packages.
import * as emotion from '@emotion/css';
import * as data from '@grafana/data';
import * as runtime from '@grafana/runtime';
import * as ui from '@grafana/ui';
import React from 'react';
import * as rxjs from 'rxjs';

export const PLUGIN_URL = '/public/plugins/finelog-vllm-datasource';

export type Plugin = data.DataSourcePlugin<data.DataSourceApi>;

const SHARED: Record<string, unknown> = {
  '@emotion/css': emotion,
  '@grafana/data': data,
  '@grafana/runtime': runtime,
  '@grafana/ui': ui,
  react: React,
  rxjs,
};

export async function fetchFile(path: string): Promise<Response> {
  const response = await fetch(`${location.origin}${PLUGIN_URL}/${path}`);
  if (!response.ok) {
    throw new Error(`The plugin has no ${path}: ${response.statusText}`);
  }
  return response;
}

export async function loadPlugin(): Promise<Plugin> {
  const source = await (await fetchFile('module.js')).text();
  let plugin: Plugin | undefined;
  const define = (names: string[], factory: (...shared: unknown[]) => { plugin?: Plugin }) => {
    const missing = names.find((name) => !(name in SHARED));
    if (missing) {
      throw new Error(`module.js asks for ${missing}, which the viewer doesn't provide`);
    }
    plugin = factory(...names.map((name) => SHARED[name])).plugin;
  };
  // A global `define` would also capture the UMD libraries that the page loads later.
  new Function('define', source)(define);
  if (plugin === undefined) {
    throw new Error('module.js exports no plugin');
  }
  plugin.meta = await (await fetchFile('plugin.json')).json();
  return plugin;
}
