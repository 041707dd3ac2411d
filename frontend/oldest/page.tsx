// A page that mounts the built plugin's editors on the oldest supported Grafana packages, and React 18.
import { createTheme, getDefaultTimeRange, ThemeContext } from '@grafana/data';
import { setBackendSrv, setTemplateSrv } from '@grafana/runtime';
import { GlobalStyles, PortalContainer } from '@grafana/ui';
import React, { useState } from 'react';
import { createRoot } from 'react-dom/client';
import { defer } from 'rxjs';
import { loadPlugin } from '../viewer/plugin';
import { request } from '../viewer/request';

setBackendSrv({ fetch: (options) => defer(() => request(options)) });
setTemplateSrv({ replace: (text) => text, getVariables: () => [] });

const plugin = await loadPlugin();
const datasource = new plugin.DataSourceClass({
  uid: 'finelog',
  type: plugin.meta.id,
  meta: plugin.meta,
  jsonData: {},
});
const { ConfigEditor, QueryEditor, QueryEditorHelp } = plugin.components;
const range = getDefaultTimeRange();

function Edited({ name, Editor, start }) {
  const [query, setQuery] = useState(start);
  return (
    <section aria-label={name} data-query={JSON.stringify(query)}>
      <Editor {...{ datasource, query, range }} onChange={setQuery} onRunQuery={() => undefined} />
    </section>
  );
}

createRoot(document.getElementById('root')).render(
  <ThemeContext.Provider value={createTheme()}>
    <GlobalStyles />
    <Edited name="Query" Editor={QueryEditor} start={{ refId: 'A' }} />
    <Edited name="Variable" Editor={datasource.variables.editor} start="" />
    <Edited
      name="Annotation"
      Editor={datasource.annotations.QueryEditor}
      start={datasource.annotations.prepareAnnotation({}).target}
    />
    <Edited name="Help" Editor={QueryEditorHelp} start={{ refId: 'A' }} />
    <ConfigEditor options={{ jsonData: { source: 's3://bucket', maxRows: 10 }, secureJsonFields: {} }} />
    <PortalContainer />
  </ThemeContext.Provider>,
);
