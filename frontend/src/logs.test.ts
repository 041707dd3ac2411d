import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { narrowed, volumeOf, withSearchWords } from './logs';

// Node cannot load this package's ES modules.
const { findHighlightChunksInText, toDataFrame } = createRequire(import.meta.url)('@grafana/data');

const QUERY = { refId: 'A', queryType: 'logs' };

test("Grafana's highlighter finds the searched text in any case, and never reads it as a pattern", () => {
  const { meta } = withSearchWords(toDataFrame([]), { ...QUERY, search: 'a.b (1)', regex: '[0-9]+ ms' });
  const textToHighlight = 'A.B (1) axb 1 took 25 ms';
  const chunks = findHighlightChunksInText({ searchWords: meta.searchWords, textToHighlight });
  assert.deepEqual(
    chunks.map(({ start, end }) => textToHighlight.slice(start, end)),
    ['A.B (1)', '25 ms'],
  );
});

test('only a query that lists lines has a volume', () => {
  assert.deepEqual(volumeOf({ ...QUERY, search: 'x' }), { ...QUERY, refId: 'log-volume-A', search: 'x', volume: true });
  for (const other of [{ queryType: 'metric' }, { volume: true }, { hide: true }]) {
    assert.equal(volumeOf({ ...QUERY, ...other }), undefined);
  }
});

test('a click on a label replaces the opposite filter', () => {
  const options = { key: 'source', value: 'stderr' };
  const twice = narrowed(narrowed(QUERY, { type: 'ADD_FILTER', options }), { type: 'ADD_FILTER_OUT', options });
  assert.deepEqual(twice.filters, [{ ...options, operator: '!=' }]);
});
