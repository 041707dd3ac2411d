// A diagnosis, and a chart's marks, as annotations.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { toAnnotations } from './marks';

test('findings become regions whose text stays text, without those that only inform', () => {
  const table = {
    finding: ['healthy', 'restart'],
    severity: ['info', 'warning'],
    from: [0, 10],
    to: [99, 20],
    evidence: ['', '<b> & co'],
    advice: ['', 'Look at the log'],
  };
  const { fields, length } = toAnnotations({
    fields: Object.entries(table).map(([name, values]) => ({ name, values })),
  });
  assert.equal(length, 1);
  assert.deepEqual(Object.fromEntries(fields.map(({ name, values }) => [name, values])), {
    title: ['restart'],
    tags: ['warning'],
    time: [10],
    timeEnd: [20],
    text: ['&lt;b> &amp; co'],
  });
});

test("a chart's marks keep their columns, and a job's name stays text", () => {
  const table = { time: [10], timeEnd: [20], title: ['Restart'], text: ['Replica 0 of <i>'], tags: ['restart'] };
  const { fields } = toAnnotations({
    length: 1,
    fields: Object.entries(table).map(([name, values]) => ({ name, values })),
  });
  assert.deepEqual(Object.fromEntries(fields.map(({ name, values }) => [name, values])), {
    ...table,
    text: ['Replica 0 of &lt;i>'],
  });
});
