// A diagnosis, and a chart's marks, as annotations.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { seriesToAnnotations, toAnnotations } from './marks';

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

test('adjacent steps of a series are one mark, which a zero, a NaN or a gap ends', () => {
  const series = (name, times, values) => ({
    fields: [
      { config: { interval: 10 }, values: times },
      { config: { displayNameFromDS: name }, values },
    ],
  });
  const { fields } = seriesToAnnotations([
    series('<a>', [0, 10, 20, 30, 40, 50, 70], [1, -2, 0, 1, NaN, 1, 1]),
    series('b', [80], [1]),
    { fields: [] },
  ]);
  assert.deepEqual(Object.fromEntries(fields.map(({ name, values }) => [name, values])), {
    time: [0, 30, 50, 70, 80],
    timeEnd: [10, 30, 50, 70, 80],
    text: ['&lt;a>', '&lt;a>', '&lt;a>', '&lt;a>', 'b'],
  });
});
