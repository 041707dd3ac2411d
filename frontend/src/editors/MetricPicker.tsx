// The searchable list of metrics, each with its type, unit and description.
import React, { useRef } from 'react';
import { option } from '../choices';
import { type Metric, typeAndUnit } from '../metrics';
import type { Filter } from '../query';
import { Choice } from './Choice';
import type { EditorContext } from './context';

interface Props {
  id: string;
  context: EditorContext;
  filters: Filter[] | undefined;
  value: string | undefined;
  /** Makes the choice optional. */
  onClear?: () => void;
  /** `metric` is missing for a variable or an unlisted name. */
  onChange: (name: string, metric: Metric | undefined) => void;
}

export function describe(metric: Metric): string {
  return [typeAndUnit(metric), metric.description].filter(Boolean).join(' · ');
}

export function MetricPicker({ id, context: { datasource, scope }, filters, value, onClear, onChange }: Props) {
  const listed = useRef<Metric[]>([]);
  const options = async () => {
    // The editor around this box asks for the same list, and shows why it failed.
    listed.current = await datasource.resources.metrics(scope({ filters })).catch(() => []);
    return [
      ...listed.current.map((metric) => ({ ...option(metric.name), description: describe(metric) })),
      ...datasource.variableNames().map((name) => ({ ...option(name), description: 'Dashboard variable' })),
    ];
  };
  const find = (name: string) => listed.current.find((metric) => metric.name === name);
  return (
    <Choice
      id={id}
      width={48}
      placeholder={onClear ? 'Any metric' : 'Select metric'}
      options={options}
      unlisted="fallback"
      value={value || undefined}
      onChange={(name) => onChange(name, find(name))}
      onClear={onClear}
    />
  );
}
