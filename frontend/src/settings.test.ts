// Settings in each form that the backend accepts.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { limitText, sourceKind, workerAddresses } from './settings';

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

test('a null or blank setting is not set', () => {
  for (const blank of [undefined, null, '', ' ']) {
    assert.deepEqual(workerAddresses({ workers: blank }), []);
    assert.equal(limitText({ maxRows: blank }, 'maxRows'), '');
    assert.equal(sourceKind(blank), 'directory');
  }
});
