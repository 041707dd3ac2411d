// Variables' values stay data in filters, patterns and SQL. The browser tests repeat this on Grafana's own interpolation.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { interpolateQuery, interpolateSql } from './interpolation';
import { spans } from './sql/spans';

const ODD = `/team/o'brien "naïve" 模型; --%_`;

/** Acts as Grafana does: unknown names stay, and a named format or a custom All value bypasses the formatter. */
function variables(values) {
  return (reference, format) => {
    const [, name, named] = /(\w+)(?::(\w+))?/.exec(reference)!;
    const value = values[name];
    if (value === undefined) return reference;
    if (named || value === '$__all') return [value].flat().join(',');
    return format(value, { multi: Array.isArray(value) });
  };
}

const replace = variables({
  odd: ODD,
  jobs: ['a', "b'c"],
  one: ['7'],
  none: [],
  all: '$__all',
  count: '10',
  padded: '007',
  negative: '-3',
  nested: '$count $& $1',
  path: 'C:\\runs\\',
  __interval: '10m',
  __interval_ms: 600000,
});

for (const [sql, expected] of [
  ['job = $odd', `job = '/team/o''brien "naïve" 模型; --%_'`],
  ["job = '$odd'", `job = '/team/o''brien "naïve" 模型; --%_'`],
  ['job = ${odd:sqlstring}', `job = '/team/o''brien "naïve" 模型; --%_'`],
  ["job = '${odd:raw}'", `job = '/team/o''brien "naïve" 模型; --%_'`],
  ['1 AS "$odd"', `1 AS "/team/o'brien ""naïve"" 模型; --%_"`],
  ['path = $path', "path = 'C:\\runs\\'"],
  ['IN ($jobs)', "IN ('a', 'b''c')"],
  ["IN ('$jobs')", "IN ('a', 'b''c')"],
  ['IN ([[jobs]])', "IN ('a', 'b''c')"],
  ['IN (${jobs:singlequote})', "IN ('a', 'b''c')"],
  ['GROUP BY ${jobs:doublequote}', `GROUP BY "a", "b'c"`],
  ["'Jobs: $jobs'", "'Jobs: a, b''c'"],
  ['IN ($one)', "IN ('7')"],
  ['IN ($none)', "IN ('')"],
  ['$__conditionalAll(job IN ($all), $all)', '$__conditionalAll(job IN ($__all), $__all)'],
  ['LIMIT $count', 'LIMIT 10'],
  ['job = $padded', "job = '007'"],
  ['5-$negative', '5-(-3)'],
  ['$nested', "'$count $& $1'"],
  ["-- it's $odd\n$count /* $odd */ $$ $odd $$", "-- it's $odd\n10 /* $odd */ $$ $odd $$"],
  [
    "$__timeGroup(t, $__interval), ${__interval_ms}, '$__interval'",
    "$__timeGroup(t, $__interval), $__interval_ms, '$__interval'",
  ],
  ["$unknown, '$unknown', '^a$'", "$unknown, '$unknown', '^a$'"],
]) {
  test(`SQL ${JSON.stringify(sql)}`, () => assert.equal(interpolateSql(sql, replace), expected));
}

const filtered = (filter, using = replace) =>
  interpolateQuery({ refId: 'A', filters: [{ key: 'k', ...filter }] }, using).filters![0];

for (const [filter, expected] of [
  [
    { operator: '=', value: '$odd' },
    { operator: '=', value: ODD },
  ],
  [
    { operator: '=', value: '$jobs' },
    { operator: '=|', values: ['a', "b'c"] },
  ],
  [
    { operator: '!=', value: '/x/$jobs' },
    { operator: '!=|', values: ['/x/a', "/x/b'c"] },
  ],
  [
    { operator: '=|', values: ['z', '$jobs', '$one'] },
    { operator: '=|', values: ['z', 'a', "b'c", '7'] },
  ],
  [
    { operator: '=|', values: ['$none'] },
    { operator: '=|', values: [] },
  ],
  [
    { operator: '=|', values: ['$all'] },
    { operator: '=|', values: ['$__all'] },
  ],
  [
    { operator: '!=|', values: ['$all'] },
    { operator: '!~', value: '.*' },
  ],
  [
    { operator: '=~', value: '$all' },
    { operator: '=~', value: '.*' },
  ],
  [
    { operator: '=~', value: '$jobs/.*' },
    { operator: '=~', value: "(?:a|b'c)/.*" },
  ],
  [
    { operator: '=', value: 'a', values: ['b'] },
    { operator: '=', value: 'a' },
  ],
  [
    { operator: '=|', value: 'a', values: ['b'] },
    { operator: '=|', values: ['b'] },
  ],
  [
    { operator: '=', value: '' },
    { operator: '=', value: '' },
  ],
  [
    { operator: '=', value: '$nested' },
    { operator: '=', value: '$count $& $1' },
  ],
]) {
  test(`filter ${JSON.stringify(filter)}`, () => assert.deepEqual(filtered(filter), { key: 'k', ...expected }));
}

test('any value is one SQL string, and a pattern that matches only itself', () => {
  const alphabet = [...`'"\\$-/*.|()[]{}^+?;%_ \n\taé模`];
  let seed = 20260314;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  for (let round = 0; round < 2000; round++) {
    const value = Array.from({ length: random(9) }, () => alphabet[random(alphabet.length)]).join('');
    const using = variables({ v: value });
    for (const sql of ['a = $v AND b', "a = '$v' AND b"]) {
      const [before, literal, after, ...rest] = spans(interpolateSql(sql, using)).map(({ text }) => text);
      assert.deepEqual(
        [before, literal.slice(1, -1).replaceAll("''", "'"), after, rest],
        ['a = ', value, ' AND b', []],
      );
    }
    const pattern = new RegExp(`^(?:${filtered({ operator: '=~', value: '$v' }, using).value})$`, 'u');
    assert.ok(pattern.test(value) && !pattern.test(`${value}a`) && !pattern.test(`x${value.slice(1)}`), value);
  }
});

test('metric tables, groups and thresholds take variables too', () => {
  const table = {
    metric: 'm_$count',
    groupBy: ['$jobs', '$none'],
    threshold: '$count',
    filters: [{ key: 'k', operator: '=', value: '$odd' }],
  };
  const { with: tables } = interpolateQuery({ refId: 'A', queryType: 'sql', with: { t: table } }, replace);
  assert.deepEqual(JSON.parse(JSON.stringify(tables)), {
    t: { metric: 'm_10', groupBy: ['a', "b'c"], threshold: 10, filters: [{ key: 'k', operator: '=', value: ODD }] },
  });
});

test('ad hoc filters are copied as data, after those that the query holds', () => {
  const held = { key: 'a', operator: '=', value: '1' };
  const chosen = [
    { key: 'b', operator: '=', value: '$count', keyLabel: 'B' },
    { key: 'c', operator: '=|', value: 'x', values: ['x', 'y'] },
  ];
  assert.deepEqual(interpolateQuery({ refId: 'A', adHocFilters: [held] }, replace, chosen).adHocFilters, [
    held,
    { key: 'b', operator: '=', value: '$count' },
    { key: 'c', operator: '=|', values: ['x', 'y'] },
  ]);
});

test('a query without variables goes out as an alert rule would send it', () => {
  const saved = {
    refId: 'A',
    queryType: 'sql',
    rawSql: `SELECT $__timeGroup(t, $__interval), 'it''s', "a""b" FROM m -- $__interval_ms`,
    filters: [{ key: 'k', operator: '=~', value: '^a.*$' }],
    with: {
      m: { metric: 'x', threshold: 0, groupBy: ['job_id'], filters: [{ key: 'k', operator: '!=|', values: [ODD] }] },
    },
  };
  assert.deepEqual(JSON.parse(JSON.stringify(interpolateQuery(saved, replace))), saved);
});

test('a comparison takes a variable as its number', () => {
  const filters = [{ key: 'engine', operator: '>', value: '$count' }];
  assert.deepEqual(interpolateQuery({ filters }, replace).filters, [{ key: 'engine', operator: '>', value: '10' }]);
});
