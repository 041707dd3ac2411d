// The builder: a metric, a function that suits it, that function's options, filters and groups.
import { type ComboboxOption, Switch } from '@grafana/ui';
import React, { type ReactNode, useState } from 'react';
import { option } from '../choices';
import {
  FUNCTIONS,
  hasBasis,
  hasOption,
  type Metric,
  parseQuantile,
  quantileName,
  withFunction,
  withMetric,
} from '../metrics';
import type { Aggregation, MetricFunction, MetricSelection } from '../query';
import { BasisField } from './BasisField';
import { Choice } from './Choice';
import { type EditorContext, useMetrics, useSuggestions } from './context';
import { entriesOf } from './entriesOf';
import { FilterList } from './FilterList';
import { Labelled, Note, Row } from './layout';
import { LegendField } from './LegendField';
import { describe, MetricPicker } from './MetricPicker';
import { MultiChoice } from './MultiChoice';
import { NumberField } from './NumberField';
import { TypeField } from './TypeField';

const AGGREGATIONS: Record<Aggregation, string> = {
  sum: 'Total of all series',
  avg: 'Average series',
  min: 'Lowest series',
  max: 'Highest series',
};
const AGGREGATION_OPTIONS = entriesOf(AGGREGATIONS).map(([value, description]) => ({ value, description }));
const COMMON_QUANTILES = [0.5, 0.75, 0.9, 0.95, 0.99, 0.999];

interface Props<T extends MetricSelection> {
  context: EditorContext;
  selection: T;
  /** A `with` table has no legend: the SQL that reads it names the series. */
  hasLegend?: boolean;
  /** For a chart that draws the selection as one line over time. */
  isOneLine?: boolean;
  onChange: (selection: T) => void;
  /** More controls for the first row. */
  children?: ReactNode;
}

export function MetricBuilder<T extends MetricSelection>({
  context,
  selection,
  hasLegend = true,
  isOneLine = false,
  onChange,
  children,
}: Props<T>) {
  const { datasource } = context;
  const metrics = useMetrics(context, selection.filters);
  const metric = metrics.value?.find(({ name }) => name === selection.metric);
  const fn = selection.function ?? metric?.defaultFunction;
  const set = (change: MetricSelection) => onChange({ ...selection, ...change });
  const choose = (next: T) => onChange(isOneLine ? asOneLine(next) : next);
  const groups = useSuggestions(context, () => datasource.resources.labels(context.scope(selection)));

  return (
    <>
      <Row>
        <Labelled label="Metric">
          {(id) => (
            <MetricPicker
              id={id}
              context={context}
              filters={selection.filters}
              value={selection.metric}
              onChange={(name, listed) => choose(withMetric(selection, name, listed))}
            />
          )}
        </Labelled>
        {selection.metric && (
          <Labelled label="Function">
            {(id) => (
              <Choice
                id={id}
                width={18}
                placeholder="Default"
                options={functionOptions(metric)}
                value={fn}
                onChange={(value) => choose(withFunction(selection, value))}
              />
            )}
          </Labelled>
        )}
        <FunctionOptions fn={fn} metric={metric} selection={selection} set={set} />
        {children}
        {metric && <Note>{describe(metric)}</Note>}
        {metrics.value?.length === 0 && !metrics.loading && (
          <Note>No metric has samples in this time range with these filters.</Note>
        )}
        {metrics.error && <Note error>The metrics could not be listed: {metrics.error}</Note>}
      </Row>
      <Row>
        <FilterList
          context={context}
          filters={selection.filters}
          metric={selection.metric}
          onChange={(filters) => set({ filters })}
        />
      </Row>
      {!isOneLine && (
        <Row>
          <Labelled label="Group by">
            {(id) => (
              <MultiChoice
                id={id}
                placeholder="All as one series"
                unlisted="fallback"
                options={groups.options}
                values={selection.groupBy ?? []}
                onChange={(groupBy) => set({ groupBy })}
              />
            )}
          </Labelled>
          {hasLegend && <LegendField legend={selection.legend} onChange={(legend) => set({ legend })} />}
          <TypeField
            tooltip="Instant gives one value for the whole time range, as a stat or an alert needs."
            instant={selection.instant}
            onChange={(instant) => set({ instant })}
          />
          {groups.error && <Note error>No suggestions: {groups.error}</Note>}
        </Row>
      )}
    </>
  );
}

/** A new quantile query starts with three lines. */
function asOneLine<T extends MetricSelection>(selection: T): T {
  return { ...selection, quantiles: selection.quantiles?.slice(0, 1) };
}

/** Only a listed metric has a known type; for a variable, any function might suit. */
function functionOptions(metric: Metric | undefined): Array<ComboboxOption<MetricFunction>> {
  return entriesOf(FUNCTIONS)
    .filter(([fn]) => metric === undefined || metric.functions.includes(fn))
    .map(([value, { description }]) => ({ value, label: value, description }));
}

interface OptionsProps {
  fn: MetricFunction | undefined;
  metric: Metric | undefined;
  selection: MetricSelection;
  set: (change: MetricSelection) => void;
}

function FunctionOptions({ fn, metric, selection, set }: OptionsProps) {
  return (
    <>
      {hasOption(fn, 'aggregation') && (
        <Labelled label="Across series" tooltip="The function works over time; this combines replicas at each moment.">
          {(id) => (
            <Choice
              id={id}
              width={14}
              placeholder="Default"
              options={AGGREGATION_OPTIONS}
              value={selection.aggregation ?? metric?.defaultAggregation ?? undefined}
              onChange={(aggregation) => set({ aggregation })}
            />
          )}
        </Labelled>
      )}
      {hasOption(fn, 'quantiles') && <Quantiles quantiles={selection.quantiles ?? []} set={set} />}
      {hasOption(fn, 'threshold') && (
        <NumberField
          label="Threshold"
          tooltip="In the metric's unit. The share is exact when this is a bucket bound."
          value={selection.threshold}
          onChange={(threshold) => set({ threshold })}
        />
      )}
      {(hasBasis(selection.metric) || selection.basis) && (
        <BasisField basis={selection.basis} onChange={(basis) => set({ basis })} />
      )}
      {hasOption(fn, 'bounds') && (
        <Labelled label="Bounds" tooltip="Adds the edges of each quantile's bucket. The true value lies between them.">
          {(id) => (
            <Switch
              id={id}
              value={selection.bounds ?? false}
              onChange={(event) => set({ bounds: event.currentTarget.checked })}
            />
          )}
        </Labelled>
      )}
      {hasOption(fn, 'cumulative') && (
        <Labelled label="Cumulative" tooltip="Each point covers everything since the start of the time range.">
          {(id) => (
            <Switch
              id={id}
              value={selection.cumulative ?? false}
              onChange={(event) => set({ cumulative: event.currentTarget.checked })}
            />
          )}
        </Labelled>
      )}
    </>
  );
}

function Quantiles({ quantiles, set }: { quantiles: number[]; set: OptionsProps['set'] }) {
  const [problem, setProblem] = useState<string>();
  const sorted = (list: number[]) => [...new Set(list)].sort((a, b) => a - b);
  const choose = (chosen: string[]) => {
    const refused = chosen.find((value) => parseQuantile(value) === undefined);
    if (refused || chosen.length === 0) {
      setProblem(refused ? `${refused} is not a quantile: write it like 0.95 or p95.` : 'Keep at least one quantile.');
    } else {
      setProblem(undefined);
      set({ quantiles: sorted(chosen.flatMap((value) => parseQuantile(value) ?? [])) });
    }
  };
  return (
    <Labelled label="Quantiles">
      {(id) => (
        <div>
          <MultiChoice
            id={id}
            placeholder="Default"
            options={sorted([...COMMON_QUANTILES, ...quantiles])
              .map(quantileName)
              .map(option)}
            unlisted="preferred"
            values={quantiles.map(quantileName)}
            onChange={choose}
          />
          {problem && <Note error>{problem}</Note>}
        </div>
      )}
    </Labelled>
  );
}
