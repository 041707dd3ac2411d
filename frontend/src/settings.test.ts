// Settings in each form that the backend accepts.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { limitProblem, limitText, sourceKind, toLimit, workerAddresses } from './settings';

test('workers are a list, or texts with commas', () => {
  for (const workers of [['a:1', 'b:2'], 'a:1,b:2', ' a:1 , b:2, ', ['a:1,b:2', '']]) {
    assert.deepEqual(workerAddresses({ workers }), ['a:1', 'b:2']);
  }
});

test('a limit is a number or text', () => {
  for (const maxRows of [5000, '5000', ' 5000\n']) {
    assert.equal(limitText({ maxRows }, 'maxRows'), '5000');
  }
});

test('a limit that the backend would refuse is named, and saved as it was typed', () => {
  for (const text of ['1,000', '1.5', '1e3', '-1', '0', '4294967296', 'lots']) {
    assert.match(limitProblem(text), /whole number/, text);
    assert.equal(toLimit(text), text);
  }
  assert.deepEqual(['', '1', '4294967295'].map(toLimit), [undefined, 1, 4294967295]);
});

test('workers that are not text are shown, so that they can be mended', () => {
  assert.deepEqual(workerAddresses({ workers: 4 }), ['4']);
});

test('a null or blank setting is not set', () => {
  for (const blank of [undefined, null, '', ' ']) {
    assert.deepEqual(workerAddresses({ workers: blank }), []);
    assert.equal(limitText({ maxRows: blank }, 'maxRows'), '');
    assert.equal(sourceKind(blank), 'directory');
  }
});
