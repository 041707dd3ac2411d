// What the SQL editor suggests depends on where the cursor is.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { complete } from './completion';

const vocabulary = {
  schema: {
    tables: [
      { name: 'telemetry_v1.vllm', columns: [{ name: 'cluster', type: 'Utf8' }] },
      { name: 'telemetry_deltas', columns: [{ name: 'delta', type: 'Float64' }] },
    ],
    functions: ['json_get'],
    macros: [{ name: '$__timeFrom', usage: '$__timeFrom', description: '' }],
  },
  metrics: [
    { name: 'tokens_total', type: 'counter' },
    { name: 'wait', type: 'histogram' },
  ],
  labels: ['model_name'],
  labelValues: async (key) => [`/${key}/o'x`],
  variables: ['$job'],
  with: { p99: { metric: 'wait', function: 'quantile', bounds: true, instant: true, groupBy: ['WorkerId'] } },
};

/** The texts offered where the SQL has a `|`. */
async function offered(sql) {
  const { suggestions } = await complete(sql.replace('|', ''), sql.indexOf('|'), vocabulary);
  return suggestions.map(({ label, insertText }) => insertText ?? label);
}

test('only tables follow FROM, quoted where they must be', async () => {
  assert.deepEqual(await offered('SELECT 1 FROM tel|'), ['p99', '"telemetry_v1.vllm"', 'telemetry_deltas']);
});

test('columns come first, from the tables that the query names', async () => {
  assert.deepEqual((await offered('SELECT SUM(|) FROM telemetry_deltas')).slice(0, 2), ['delta', 'p99']);
  assert.deepEqual((await offered('SELECT | FROM p99')).slice(0, 4), ['"WorkerId"', 'quantile', 'bound', 'value']);
  assert.equal((await offered('SELECT |'))[4], '"cluster"');
});

test('macros, variables and functions are offered in code, and replace the word with its dollar sign', async () => {
  for (const text of ['$__timeFrom', '$job', 'json_get']) {
    assert.ok((await offered("SELECT 'a', |")).includes(text), text);
  }
  assert.equal((await complete('x>$__ti', 7, vocabulary)).word, '$__ti');
});

test('a string takes row names, or label keys after a JSON column', async () => {
  assert.deepEqual(await offered("WHERE name IN ('x', 'to|')"), [
    'tokens_total',
    'wait_bucket',
    'wait_count',
    'wait_sum',
  ]);
  assert.deepEqual(await offered("json_get(attributes_json, '|')"), ['model_name']);
});

test("a string that is compared with a label takes that label's values", async () => {
  for (const [sql, key] of [
    ["WHERE job_id = '|", 'job_id'],
    ["WHERE d.JOB_ID<>'/j|'", 'job_id'],
    ["WHERE name = 'x' AND job_id NOT IN ('a', 'it''s', -- more\n '|')", 'job_id'],
    [`WHERE "cluster" != '|'`, 'cluster'],
    ["WHERE origin_cluster NOT LIKE '|'", 'cluster'],
    ["WHERE json_get(attributes_json, 'engine') = '|'", 'engine'],
    ["FROM p99 WHERE model_name = '|'", 'model_name'],
  ]) {
    assert.deepEqual(await offered(sql), [`/${key}/o''x`], sql);
  }
  assert.equal((await offered("WHERE job_id = 'a' AND name = '|"))[0], 'tokens_total');
});

test('a value replaces all that its string holds before the cursor', async () => {
  const sql = "WHERE job_id = '/team/o''b";
  assert.equal((await complete(sql, sql.length, vocabulary)).word, "/team/o''b");
});

test('a comment takes nothing', async () => assert.deepEqual(await offered('-- from |'), []));
