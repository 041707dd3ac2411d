// What is suggested at each kind of place in a query. The cursor is written as ‸.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { complete } from './completion';

async function at(marked: string, forVariable = false) {
  const matches: Array<string | undefined> = [];
  const listing = (list) => async (match) => (matches.push(match), list);
  const { word, suggestions } = await complete(marked.replace('‸', ''), marked.indexOf('‸'), {
    functions: async () => [{ name: 'rate', signature: 'rate(v)' }],
    metrics: listing([
      { name: 'vllm:up', type: 'gauge', help: '' },
      { name: 'a.b', type: 'gauge', help: '' },
    ]),
    labels: listing(['__name__', 'job', 'k8s.pod']),
    labelValues: (key, match) => listing([`${key}."1"`])(match),
    variables: ['$job'],
    forVariable,
  });
  return { word, matches, texts: suggestions.map(({ label, insertText }) => insertText ?? label) };
}

const NUMBERS = ['$__rate_interval_ms', '$__interval_ms', '$__range_s', '$__range_ms'];
const OPERANDS = ['vllm:up', '{"a.b"}', 'rate', '$job', ...NUMBERS];
const LABELS = ['job', '"k8s.pod"'];
const DURATIONS = ['$__rate_interval', '$__interval', '$__range', '1m', '5m', '15m', '1h', '1d', '$job'];
const OPERATORS = ['and', 'or', 'unless', 'atan2'];

for (const [marked, word, texts] of [
  ['‸', '', OPERANDS],
  ['sum(rate(vllm:u‸', 'vllm:u', OPERANDS],
  ['topk(3, ‸)', '', OPERANDS],
  ['sum by (job) (‸)', '', OPERANDS],
  ['a / ‸', '', ['on', 'ignoring', ...OPERANDS]],
  ['a > b‸', 'b', ['bool', 'on', 'ignoring', ...OPERANDS]],
  ['a AND on (job) ‸', '', ['group_left', 'group_right', ...OPERANDS]],
  ['a * on (job) group_left (x) ‸', '', OPERANDS],
  ['a{b="c"} o‸', 'o', ['offset', ...OPERATORS]],
  ['sum ‸', '', ['by', 'without']],
  ['sum(a) b‸', 'b', ['by', 'without', ...OPERATORS]],
  ['rate(a[1m]) ‸', '', OPERATORS],
  ['a{‸}', '', LABELS],
  ['a{b="}", jo‸', 'jo', LABELS],
  ['a{"k8‸"}', 'k8', ['job', 'k8s.pod']],
  ['a{job ‸}', '', ['=', '!=', '=~', '!~']],
  ['a{job="x" ‸}', '', []],
  ['a{job=‸}', '', ['"job.\\"1\\""', '"$job"']],
  ['a{job!="/de ‸"}', '/de ', ['job.\\"1\\"', '$job']],
  ["a{job='‸", '', ['job."1"', '$job']],
  ['a{"k8s.pod"=~"(x|k‸"}', 'k', ['k8s\\\\.pod\\\\.\\"1\\"', '$job']],
  ['sum by (‸', '', [...LABELS, '$job']],
  ['sum without (job, ‸) (a)', '', ['"k8s.pod"', '$job']],
  ['label_replace(a, "to", "$1", "‸", "")', '', ['job', 'k8s.pod']],
  ['label_replace(a, "‸', '', []],
  ['rate(a[‸])', '', DURATIONS],
  ['rate(a[$__r‸', '$__r', DURATIONS],
  ['a[1h:5‸]', '5', DURATIONS],
  ['a offset ‸', '', DURATIONS],
  ['a @ ‸', '', ['start()', 'end()']],
  ['a > 0.‸', '0.', []],
  ['a # {‸', '', []],
  ['a{ # note\n‸', '', LABELS],
] as const) {
  test(`suggestions at ${JSON.stringify(marked)}`, async () => {
    const found = await at(marked);
    assert.deepEqual({ word: found.word, texts: found.texts }, { word, texts });
  });
}

for (const [marked, matches] of [
  ['rate(vllm:a{‸}[1m]) + b', ['vllm:a']],
  ['a{x="1", job="‸", y=~"$y", z=}', ['a{x="1",y=~"$y"}']],
  ['b or {x!="1", ‸}', ['{x!="1",__name__!=""}']],
  ['{"a.b", job=‸}', ['{"a.b"}']],
  ['{‸}', [undefined]],
  ['vl‸{job="a"}', ['{job="a",__name__!=""}']],
  ['b + sum by (‸) (rate(a{x="1"}[$window] offset $shift) * 2 * $__range_s)', ['a{x="1"}']],
  ['sum(a) by (‸) / sum(b)', ['a']],
  ['max(sum by (job) (a) / on (‸) group_left (x) ${b}_total) + c', ['${b}_total', 'a']],
] as const) {
  test(`the list at ${marked} is narrowed by its selectors`, async () => {
    assert.deepEqual((await at(marked)).matches, matches);
  });
}

test("a variable's query starts with one of its own functions", async () => {
  assert.deepEqual((await at('la‸', true)).texts, ['label_values', 'label_names', 'metrics', 'query_result']);
  assert.deepEqual((await at('label_values(‸)', true)).texts, ['vllm:up', '{"a.b"}', '$job', ...LABELS]);
  assert.deepEqual(await at('label_values(a{x="1"}, ‸)', true), { word: '', matches: ['a{x="1"}'], texts: LABELS });
  assert.deepEqual((await at('query_result(‸)', true)).texts, OPERANDS);
});
