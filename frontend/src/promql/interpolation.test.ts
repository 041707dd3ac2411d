// Variables' values stay data in PromQL's strings. The browser tests repeat this on Grafana's own interpolation.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { interpolateQuery } from '../interpolation';
import { interpolatePromql } from './interpolation';

const { raw } = String;

const VARIABLES = {
  model: { value: 'Qwen/Qwen2.5' },
  odd: { value: 'a"b\'c\\d`e\nf' },
  jobs: { value: ['a', 'b.c', 'd"\\'] },
  pair: { value: ['a', 'b'] },
  one: { value: ['b.c'] },
  none: { value: [] },
  typed: { value: raw`a\d+`, type: 'textbox' },
  all: { formatted: '$__all' },
  customAll: { formatted: '.+' },
  escaped: { formatted: raw`b\.c` },
  metric: { value: 'num_requests_running' },
  window: { value: '5m', type: 'interval' },
  share: { value: 0.99, type: 'custom' },
  nested: { value: '$window $& $1' },
  macro: { value: '$__range ${__interval}' },
  1: { value: 'never' },
  __interval: { value: 'never' },
  __rate_interval: { value: 'never' },
  __range_s: { value: 'never' },
  __from: { value: 1700000000000 },
};

/** Acts as Grafana does: unknown names stay, and a named format or a custom All value bypasses the formatter. */
function replace(reference, format) {
  const variable = VARIABLES[/\w+/.exec(reference)![0]];
  if (variable === undefined) return reference;
  const { value, type = 'query', formatted } = variable;
  return formatted ?? format(value, { type, multi: Array.isArray(value) });
}

for (const [rule, cases] of Object.entries({
  'several values are alternatives in a regex': [
    ['m{job=~"$jobs"}', raw`m{job=~"(a|b\\.c|d\"\\\\)"}`],
    ["m{job !~ '[[jobs]]/.*'}", raw`m{job !~ '(a|b\\.c|d"\\\\)/.*'}`],
    ['m{job=~"${one}"}', raw`m{job=~"b\\.c"}`],
    ['m{job=~"$none"}', 'm{job=~"()"}'],
  ],
  'a single value is text': [
    ['m{a="$model", b=~"$model"}', raw`m{a="Qwen/Qwen2.5", b=~"Qwen/Qwen2\\.5"}`],
    ['m{a="$one"}', 'm{a="b.c"}'],
    ['m{a="$odd"}', 'm{a="a\\"b\'c\\\\d`e\\nf"}'],
    ["m{a='$odd'}", "m{a='a\"b\\'c\\\\d`e\\nf'}"],
    ['m{a="$nested"}', 'm{a="$window $& $1"}'],
    ['m{a="$macro"}', raw`m{a="\x24__range \x24{__interval}"}`],
  ],
  'a value that a person wrote can be a regex': [['m{a=~"$typed"}', raw`m{a=~"a\\d+"}`]],
  'an equality with several values selects each': [
    ['m{a="$pair", b != "$pair"}', 'm{a=~"(a|b)", b !~ "(a|b)"}'],
    [raw`m{a="x.\"\\$pair/$typed"}`, raw`m{a=~"x\\.\"\\\\(a|b)/a\\\\d\\+"}`],
  ],
  'All selects everything': [
    ['m{a=~"$all", b="$all", c!="$all"}', 'm{a=~".*", b=~".*", c!~".*"}'],
    ['m{a=~"$customAll"}', 'm{a=~".+"}'],
  ],
  'a format decides for itself': [
    ['m{a=~"${escaped:raw}"}', raw`m{a=~"b\.c"}`],
    ['m{a=~"${escaped:regex}"}', raw`m{a=~"b\\.c"}`],
  ],
  'backticks become double quotes': [
    ['m{a=~`\\d"$one`}', raw`m{a=~"\\d\"b\\.c"}`],
    ['m{a=~`${escaped:regex}`}', raw`m{a=~"b\\.c"}`],
    ['m{a=`$odd`}', 'm{a="a\\"b\'c\\\\d`e\\nf"}'],
  ],
  'outside strings a value is code': [
    ['quantile($share, rate(vllm:$metric[$window]))', 'quantile(0.99, rate(vllm:num_requests_running[5m]))'],
    ['${metric}_sum[[[window]]:$window] offset $window', 'num_requests_running_sum[5m:5m] offset 5m'],
    ['sum by (le, $pair) (m @ $__from)', 'sum by (le, a, b) (m @ 1700000000000)'],
    ['metrics($pair)', 'metrics((a|b))'],
  ],
  "label_replace's arguments are read as what they are": [
    [
      'label_replace(f(m, 1), "to", "$1 ${1} $nested", "from", "$one(.*)$")',
      'label_replace(f(m, 1), "to", "$1 ${1} $$window $$& $$1", "from", "b\\\\.c(.*)$")',
    ],
  ],
})) {
  for (const [promql, expected] of cases) {
    test(`${rule}: ${promql}`, () => assert.equal(interpolatePromql(promql, replace), expected));
  }
}

for (const promql of [
  'rate(m[$__rate_interval:${__interval}]) / ${__range_s}',
  'm # "$jobs\n+ n',
  'm{a=~"$unknown", b=~`\\d`} + $unknown',
  'm{a="unfinished',
  ')]}',
]) {
  test(`${JSON.stringify(promql)} stays as it is`, () => assert.equal(interpolatePromql(promql, replace), promql));
}

test('a # in a string starts no comment', () => {
  assert.equal(interpolatePromql('m{a="#"}[$window]', replace), 'm{a="#"}[5m]');
});

test('the legend and the step take variables, and ad hoc filters go along', () => {
  const query = { refId: 'A', queryType: 'promql', expr: '$metric', legend: '{{job}} $model', minStep: '$window' };
  const filter = { key: 'job', operator: '=', value: '$window' };
  assert.deepEqual(JSON.parse(JSON.stringify(interpolateQuery(query, replace, [filter]))), {
    ...query,
    expr: 'num_requests_running',
    legend: '{{job}} Qwen/Qwen2.5',
    minStep: '5m',
    adHocFilters: [filter],
  });
});
