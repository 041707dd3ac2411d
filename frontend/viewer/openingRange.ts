// Chooses the time range that a page opens on, so that a store of past runs does not open empty.

/** In epoch milliseconds. */
export interface Span {
  from: number;
  to: number;
}

const DAY_MS = 86_400_000;
/** How far a sample may lie ahead of the browser's clock, and still count as current. */
const CLOCK_SKEW_MS = 300_000;

/**
 * The range to show in place of a page's `own`, which stays while the newest sample is in its later half.
 *
 * That is all of the `data` if it covers at most a day, and otherwise its end, as wide as the page's own range.
 */
export function openingRange(own: Span, data: Span): Span | undefined {
  const width = own.to - own.from;
  if (data.to >= own.to - width / 2 && data.to <= own.to + CLOCK_SKEW_MS) {
    return undefined;
  }
  const from = data.to - data.from <= DAY_MS ? data.from : data.to - width;
  // The time picker shows whole seconds.
  return { from: Math.floor(from / 1000) * 1000, to: Math.ceil(data.to / 1000) * 1000 };
}
