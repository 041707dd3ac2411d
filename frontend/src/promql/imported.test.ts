// Queries as Grafana's Prometheus data source saves them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fromPrometheus } from './imported';

const imported = (saved) => JSON.parse(JSON.stringify(fromPrometheus({ refId: 'B', expr: 'up', ...saved })));
const PLAIN = { refId: 'B', queryType: 'promql', expr: 'up', instant: false };

test('a query keeps its options, under our names', () => {
  const saved = { instant: true, legendFormat: '{{job}}', format: 'table', interval: '1m', hide: true, exemplar: true };
  const options = { instant: true, legend: '{{job}}', resultFormat: 'table', minStep: '1m', hide: true };
  assert.deepEqual(imported(saved), { ...PLAIN, ...options });
});

test("Prometheus's defaults become ours", () => {
  const saved = { instant: true, range: true, legendFormat: '__auto', format: 'time_series', interval: '' };
  assert.deepEqual(imported(saved), PLAIN);
});
