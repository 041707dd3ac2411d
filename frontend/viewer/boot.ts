// What Grafana's server writes into its page. Grafana's packages read it as they load, so this runs before them.

/** The build fills these in. */
declare const GRAFANA_VERSION: string;
declare const EDITOR_WORKER_URL: string;

Object.assign(window, {
  __grafana_public_path__: '/public/',
  grafanaBootData: {
    settings: { buildInfo: { version: GRAFANA_VERSION, env: 'production' }, featureToggles: {} },
    user: { theme: new URLSearchParams(location.search).get('theme') === 'light' ? 'light' : 'dark' },
    navTree: [],
  },
  MonacoEnvironment: { getWorker: () => new Worker(EDITOR_WORKER_URL, { type: 'module' }) },
});

export {};
