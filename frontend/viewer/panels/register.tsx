// Registers the viewer's panels, field options and transformations, which in Grafana belong to its app.
import {
  dataLinksOverrideProcessor,
  displayNameOverrideProcessor,
  type FieldConfigPropertyItem,
  FieldType,
  identityOverrideProcessor,
  PanelPlugin,
  type PanelProps,
  renderMarkdown,
  standardFieldConfigEditorRegistry,
  standardTransformers,
  standardTransformersRegistry,
  type TransformerRegistryItem,
} from '@grafana/data';
import { setPluginImportUtils } from '@grafana/runtime';
import { sceneUtils } from '@grafana/scenes';
import { RenderUserContentAsHTML } from '@grafana/ui';
import React, { type ComponentType } from 'react';
import { HeatmapPanel } from './HeatmapPanel';
import { LinesPanel } from './LinesPanel';
import { LogsPanel } from './LogsPanel';
import { NoData } from './NoData';
import { NumbersPanel } from './NumbersPanel';
import { StatPanel } from './StatPanel';
import { TablePanel } from './TablePanel';

// Grafana drops any field option that no panel has declared, and so does the viewer.
const STANDARD_OPTIONS = 'displayName unit min max fieldMinMax decimals noValue color thresholds mappings links';
const LINE_OPTIONS =
  'drawStyle lineWidth lineStyle lineInterpolation fillOpacity fillBelowTo gradientMode showPoints pointSize ' +
  'spanNulls stacking barAlignment barWidthFactor thresholdsStyle scaleDistribution hideFrom ' +
  'axisLabel axisPlacement axisWidth axisSoftMin axisSoftMax axisCenteredZero';
const TABLE_OPTIONS = 'width minWidth align cellOptions wrapText wrapHeaderText filterable inspect hideFrom.viz';

function fieldOption(id: string): FieldConfigPropertyItem {
  const special: Record<string, unknown> = {
    links: dataLinksOverrideProcessor,
    displayName: displayNameOverrideProcessor,
  };
  return {
    id,
    path: id,
    name: id,
    editor: () => null,
    override: () => null,
    process: (special[id] ?? identityOverrideProcessor) as FieldConfigPropertyItem['process'],
    settings: { expandTemplateVars: true },
    shouldApply: ({ type }) => type !== FieldType.time || !['unit', 'axisLabel'].includes(id),
    defaultValue: id === 'color' ? { mode: 'palette-classic' } : undefined,
  };
}

function TextPanel({ options, replaceVariables }: PanelProps<{ content?: string }>) {
  return (
    <RenderUserContentAsHTML
      className="markdown-html"
      content={renderMarkdown(replaceVariables(options.content ?? '', {}, 'html'))}
    />
  );
}

function orNoData<Options>(Panel: ComponentType<PanelProps<Options>>) {
  return function PanelOrNoData(props: PanelProps<Options>) {
    const { data, fieldConfig } = props;
    return data.series.some((frame) => frame.length > 0) ? (
      <Panel {...props} />
    ) : (
      <NoData data={data} text={fieldConfig.defaults.noValue} />
    );
  };
}

function dataPanel<Options>(Panel: ComponentType<PanelProps<Options>>, customOptions = ''): PanelPlugin {
  return new PanelPlugin(Panel).setDataSupport({ annotations: true }).useFieldConfig({
    useCustomConfig: (builder) =>
      customOptions
        .split(' ')
        .filter(Boolean)
        .forEach((id) => builder.addCustomEditor(fieldOption(id))),
  });
}

export function registerPanels(): void {
  standardFieldConfigEditorRegistry.setInit(() => STANDARD_OPTIONS.split(' ').map(fieldOption));
  standardTransformersRegistry.setInit(() =>
    [...new Set(Object.values(standardTransformers))].map(
      (transformer) =>
        ({
          id: transformer.id,
          name: transformer.name,
          transformation: async () => transformer,
        }) as TransformerRegistryItem,
    ),
  );
  const panels = {
    timeseries: dataPanel(orNoData(LinesPanel), LINE_OPTIONS),
    trend: dataPanel(orNoData(LinesPanel), LINE_OPTIONS),
    heatmap: dataPanel(HeatmapPanel),
    stat: dataPanel(orNoData(StatPanel)).setNoPadding(),
    numbers: dataPanel(orNoData(NumbersPanel)).setNoPadding(),
    table: dataPanel(orNoData(TablePanel), TABLE_OPTIONS).setNoPadding(),
    logs: dataPanel(orNoData(LogsPanel)),
    text: new PanelPlugin(TextPanel),
  };
  for (const [pluginId, plugin] of Object.entries(panels)) {
    sceneUtils.registerRuntimePanelPlugin({ pluginId, plugin });
  }
  setPluginImportUtils({
    getPanelPluginFromCache: () => undefined,
    importPanelPlugin: (id) => Promise.reject(new Error(`The viewer has no ${id} panel`)),
  });
}
