// Saved queries in each form that Grafana, provisioning or a person can leave them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { interpolateQuery } from './interpolation';
import { prepareAnnotation, readAnnotationQuery, readQuery, readVariableQuery } from './savedQuery';

const EXAMPLES = JSON.parse(readFileSync(new URL('../../tests/saved/query-types.json', import.meta.url), 'utf8'));

for (const { saved, type } of EXAMPLES) {
  test(`${JSON.stringify(saved)} is ${type}, as in the backend`, () => {
    const query = readQuery(saved);
    assert.equal(query.queryType, type);
    assert.deepEqual(readQuery(query), query);
    if (saved.queryType) {
      assert.equal(readVariableQuery(saved).queryType, type);
      assert.equal(readAnnotationQuery(saved).queryType, type);
    }
  });
}

test("null fields are left out at every depth, and Grafana's own fields stay", () => {
  const own = { refId: 'A', hide: false, datasource: { uid: 'finelog' } };
  const tables = { kept: { metric: 'm', threshold: 0, function: null, filters: null }, cleared: null };
  assert.deepEqual(readQuery({ ...own, rawSql: 'SELECT 1', filters: null, adHocFilters: null, with: tables }), {
    ...own,
    queryType: 'sql',
    rawSql: 'SELECT 1',
    with: { kept: { metric: 'm', threshold: 0 } },
  });
});

for (const [saved, read] of [
  [{ value: 'a' }, { operator: '=', value: 'a' }],
  [
    { operator: null, value: 0, values: null },
    { operator: '=', value: '0' },
  ],
  [
    { operator: '!=|', value: null, values: [0, 1.5, 'a'] },
    { operator: '!=|', values: ['0', '1.5', 'a'] },
  ],
  [
    { operator: '=~', value: 7 },
    { operator: '=~', value: '7' },
  ],
]) {
  test(`the filter ${JSON.stringify(saved)} is read and sent wherever a filter can be`, () => {
    const holding = (filter) => {
      const filters = [{ key: 'k', ...filter }];
      return { refId: 'A', queryType: 'sql', filters, adHocFilters: filters, with: { t: { filters } } };
    };
    const query = readQuery(holding(saved));
    assert.deepEqual(query, holding(read));
    assert.deepEqual(JSON.parse(JSON.stringify(interpolateQuery(query, (text) => text))), holding(read));
  });
}

test('a new variable lists label values', () => {
  for (const saved of ['', ' ', undefined, null, {}]) {
    assert.deepEqual(readVariableQuery(saved), { refId: 'variable', queryType: 'label_values' });
  }
});

test('a variable without a type or SQL lists label values', () => {
  for (const blanks of [{}, { queryType: null, rawSql: null }, { queryType: '', rawSql: '' }]) {
    const { queryType, key, metric } = readVariableQuery({ key: 'job_id', metric: 'm', ...blanks });
    assert.deepEqual([queryType, key, metric], ['label_values', 'job_id', 'm']);
  }
});

test('a variable saved as text is SQL', () => {
  const expected = { refId: 'variable', queryType: 'sql', format: 'table', rawSql: 'SELECT 1' };
  assert.deepEqual(readVariableQuery('SELECT 1'), expected);
});

test('a variable or an annotation with SQL and no type runs that SQL', () => {
  for (const others of [{}, { queryType: '' }, { queryType: null }, { metric: 'm' }]) {
    const saved = { refId: 'A', rawSql: 'SELECT 1', ...others };
    assert.deepEqual(readVariableQuery(saved), { ...saved, queryType: 'sql' });
    assert.deepEqual(prepareAnnotation({ target: saved }).target, { ...saved, queryType: 'sql' });
  }
});

test("an annotation's SQL can stand beside its name", () => {
  const saved = { rawSql: 'SELECT 1', filters: [{ key: 'k', operator: '=', value: 'v' }] };
  assert.deepEqual(prepareAnnotation({ name: 'Mine', ...saved }).target, { ...saved, refId: 'Anno', queryType: 'sql' });
});

test('a new annotation marks restarts', () => {
  for (const target of [undefined, null, {}, { refId: 'Anno' }, { queryType: '', rawSql: null }]) {
    assert.deepEqual(prepareAnnotation({ name: 'New', target }), {
      name: 'New',
      target: { refId: 'Anno', queryType: 'chart', chart: 'restarts' },
    });
  }
});

test('an annotation with a metric, or whose SQL was emptied, is not replaced', () => {
  assert.deepEqual(readAnnotationQuery({ metric: 'm' }), { refId: 'Anno', queryType: 'metric', metric: 'm' });
  assert.equal(readAnnotationQuery({ queryType: 'sql', rawSql: '' }).rawSql, '');
});

test('preparing an annotation again gives the same object', () => {
  for (const target of [undefined, { rawSql: 'SELECT 1' }, { queryType: 'diagnose', filters: null }]) {
    const prepared = prepareAnnotation({ target });
    assert.equal(prepareAnnotation(prepared), prepared);
  }
});

test('a variable or an annotation with an expression and no type is PromQL', () => {
  const expr = ' label_values (up, job)';
  assert.deepEqual(readVariableQuery(expr), { refId: 'variable', queryType: 'promql', expr });
  assert.deepEqual(readVariableQuery({ expr }), { refId: 'variable', queryType: 'promql', expr });
  assert.deepEqual(readAnnotationQuery({ expr: 'up' }), { refId: 'Anno', queryType: 'promql', expr: 'up' });
});
