// The chart of a histogram's average and percentiles, which several dashboards draw.
import { COARSE, DISTRIBUTION_COLOURS, type Draft, noObservations, timeseries } from './panels';
import { distribution, type Query } from './queries';

type Subject = { title: string; histogram: string; meaning: string; unit?: string; queries?: Query[] };

export function distributionChart({ title, histogram, meaning, unit = 's', queries }: Subject): Draft {
  return timeseries({
    title,
    description:
      `${meaning} From \`${histogram}\`: the average is the increase of its sum over that of its count, and ` +
      'percentiles are interpolated within its buckets. Where single requests cover the selection and give this ' +
      'measure, all are exact, and the ⓘ says so.',
    queries: queries ?? distribution(histogram),
    unit,
    empty: noObservations(histogram),
    steps: COARSE,
    overrides: DISTRIBUTION_COLOURS,
  });
}
