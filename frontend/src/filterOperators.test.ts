// A filter keeps its values when its operator changes.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withOperator } from './filterOperators';

const list = (...values) => ({ key: 'k', operator: '=|', values });
const single = (operator, value) => ({ key: 'k', operator, value });

test('a list becomes a regex of its texts, with live variables, and becomes the list again', () => {
  const values = [String.raw`a.b\d (1)`, 'c|d', '$job', '${job}.1', '5$'];
  const pattern = withOperator(list(...values), '!~');
  assert.deepEqual(pattern, single('!~', 'a\\.b\\\\d \\(1\\)|c\\|d|$job|${job}\\.1|5\\$'));
  assert.deepEqual(withOperator(pattern, '=|'), list(...values));
});

test('a regex that is more than a list stays whole', () => {
  for (const pattern of ['a.*|b', '(a|b)c', String.raw`a\d`, 'a|', '']) {
    assert.deepEqual(withOperator(single('=~', pattern), '=|'), list(pattern));
  }
});

test('a single text stays as it is', () => {
  assert.deepEqual(withOperator(single('=', '/a/.*'), '=~'), single('=~', '/a/.*'));
  assert.deepEqual(withOperator(single('=', 'a|b'), '=|'), list('a|b'));
  assert.deepEqual(withOperator(list('a'), '!='), single('!=', 'a'));
});

test('several values are never cut down to one', () => assert.equal(withOperator(list('a', 'b'), '='), undefined));

test('a filter without a value gets none', () => {
  assert.deepEqual(withOperator(list(), '=~'), single('=~', undefined));
  assert.deepEqual(withOperator(single('=~', undefined), '=|'), list());
});
