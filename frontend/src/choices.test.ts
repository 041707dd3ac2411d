// What a list box offers for typed text.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { matching, option } from './choices';

const offered = (values, typed, unlisted) => matching(values.map(option), typed, unlisted).map(({ value }) => value);

test('the typed option comes first, then those that begin with the text, then those that hold it', () => {
  assert.deepEqual(offered(['!=|', '=|', '!=', '=', '!~'], '=', 'refused'), ['=', '=|', '!=|', '!=']);
  assert.deepEqual(offered(['worker', 'Worker'], 'Worker', 'fallback'), ['Worker', 'worker']);
});

test('words match in any case and order, and are never patterns', () => {
  assert.deepEqual(offered(['first_token', 'tokens'], ' Token first ', 'refused'), ['first_token']);
  assert.deepEqual(offered(['a.b', 'axb'], 'a.', 'refused'), ['a.b']);
});

test('unlisted text is refused, offered last or offered first', () => {
  assert.deepEqual(offered(['10', '2'], '1', 'refused'), ['10']);
  assert.deepEqual(offered(['10', '2'], '1 ', 'fallback'), ['10', '1']);
  assert.deepEqual(offered(['10', '2'], '1', 'preferred'), ['1', '10']);
  assert.deepEqual(offered(['10', '1'], '1', 'preferred'), ['1', '10']);
});

test('blank text leaves all options', () => assert.deepEqual(offered(['b', 'a'], ' ', 'preferred'), ['b', 'a']));
