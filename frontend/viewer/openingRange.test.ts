import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openingRange } from './openingRange';

const span = (from: string, to: string) => ({ from: Date.parse(`2026-03-${from}Z`), to: Date.parse(`2026-03-${to}Z`) });
const LAST_HOUR = span('10T11:00', '10T12:00');

test("a page keeps its own range while samples arrive, also from a clock that is ahead of the browser's", () => {
  for (const last of ['10T11:30', '10T11:59:45', '10T12:02']) {
    assert.equal(openingRange(LAST_HOUR, span('01T00:00', last)), undefined, last);
  }
});

test('a run that has ended is shown whole', () => {
  for (const run of [span('10T08:00', '10T11:29'), span('02T09:00', '03T09:00'), span('11T09:00', '11T09:10')]) {
    assert.deepEqual(openingRange(LAST_HOUR, run), run);
  }
});

test('of more than a day, the end is shown', () => {
  assert.deepEqual(openingRange(LAST_HOUR, span('01T00:00', '05T17:20')), span('05T16:20', '05T17:20'));
});

test('a single scrape gets a whole second', () => {
  const scrape = span('05T17:20:03.250', '05T17:20:03.251');
  assert.deepEqual(openingRange(LAST_HOUR, scrape), span('05T17:20:03', '05T17:20:04'));
});
