// A variable's options, in each shape that a user's SQL can give them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { toVariableOptions } from './variableOptions';

function options(columns) {
  const fields = Object.entries(columns).map(([name, values]) => ({ name, values }));
  return toVariableOptions({ fields }).fields.map(({ values }) => values);
}

test('the first column gives the options, as text and without nulls', () => {
  assert.deepEqual(options({ attempt: [0, null, 2], other: ['a', 'b', 'c'] }), [
    ['0', '2'],
    ['0', '2'],
  ]);
});

test('text and value are found by name', () => {
  assert.deepEqual(options({ id: [9, 8], value: ['a', 'b'], text: ['A', null] }), [
    ['A', 'b'],
    ['a', 'b'],
  ]);
});

test('a frame without fields has no options', () => assert.deepEqual(options({}), [[], []]));
