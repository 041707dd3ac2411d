// The plugin's annotation editor, above a table of the events that it gives.
import { dataLayers, type EmbeddedScene, sceneGraph } from '@grafana/scenes';
import type { DataQuery } from '@grafana/schema';
import React from 'react';
import { DATASOURCE } from '../../viewer/services';
import { type EditorProps, Result, savedQuery, saveQuery, toWorkbench } from '../../viewer/workbench';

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

export function annotationScene(): EmbeddedScene {
  const query = { name: 'Annotation', datasource: DATASOURCE, enable: true, iconColor: 'red', target: savedQuery() };
  const $data = new dataLayers.AnnotationsDataLayer({ name: query.name, query });
  return toWorkbench({ Editor: AnnotationBench, $data, overrides: EVENT_COLUMNS });
}
