// What every control of an editor needs: the data source, and the time range that its lists are limited to.
import { getDefaultTimeRange, type TimeRange } from '@grafana/data';
import type { ComboboxOption } from '@grafana/ui';
import { useState } from 'react';
import { option } from '../choices';
import type { DataSource } from '../datasource';
import type { Metric } from '../metrics';
import type { Filter, ListSelection } from '../query';
import { messageOf, type Scope } from '../resources';
import { type Answer, useAnswer } from './useAnswer';

export interface EditorContext {
  datasource: DataSource;
  range: TimeRange;
  /** What the lists for a selection are limited to. */
  scope: (selection: ListSelection) => Scope;
}

/** The alert and annotation editors of some Grafana releases pass no range. */
export function useEditorContext(datasource: DataSource, given: TimeRange | undefined, table?: string): EditorContext {
  const [fallback] = useState(getDefaultTimeRange);
  const range = given ?? fallback;
  return { datasource, range, scope: (selection) => datasource.scope(selection, range, table) };
}

export function useMetrics(context: EditorContext, filters: Filter[] | undefined): Answer<Metric[]> {
  const [{ datasource }, scope] = [context, context.scope({ filters })];
  return useAnswer(() => datasource.resources.metrics(scope), [datasource.uid, scope]);
}

interface Suggestions {
  options: () => Promise<ComboboxOption[]>;
  error?: string;
}

/** Options that load when their menu opens, after the dashboard's variables. A failure leaves typing possible. */
export function useSuggestions({ datasource }: EditorContext, list: () => Promise<string[]>): Suggestions {
  const [error, setError] = useState<string>();
  const options = async () => {
    let listed: string[] = [];
    try {
      listed = await list();
      setError(undefined);
    } catch (failure) {
      setError(messageOf(failure));
    }
    return [...new Set([...datasource.variableNames(), ...listed])].map(option);
  };
  return { options, error };
}
