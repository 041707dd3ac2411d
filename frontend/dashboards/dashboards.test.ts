// The committed dashboards match their source, and keep the rules that Grafana doesn't check.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import { DIRECTORY, FILES } from './files';

const dashboards = FILES.map(({ text }) => JSON.parse(text));
const withRows = (dashboard: any) => dashboard.panels.flatMap((panel: any) => [panel, ...(panel.panels ?? [])]);
const panelsOf = (dashboard: any) => withRows(dashboard).filter((panel: any) => panel.type !== 'row');

test('the committed files are what `npm run dashboards` writes', () => {
  assert.deepEqual(readdirSync(DIRECTORY).sort(), FILES.map(({ name }) => name).sort());
  for (const { name, text } of FILES) {
    assert.ok(readFileSync(new URL(name, DIRECTORY), 'utf8') === text, `${name} is stale: run npm run dashboards`);
  }
});

test('plugin.json bundles each dashboard under its title', () => {
  const { includes } = JSON.parse(readFileSync(new URL('../plugin.json', DIRECTORY), 'utf8'));
  assert.deepEqual(
    includes.map(({ path, name }: any) => [path, name]),
    FILES.map(({ name }, index) => [`dashboards/${name}`, dashboards[index].title]),
  );
});

test('the serve dashboard starts with the findings and has the seven charts', () => {
  const titles = panelsOf(dashboards.find(({ title }) => title === 'vLLM serve')).map(({ title }: any) => title);
  assert.equal(titles[0], 'Findings');
  for (const title of [
    'Batch Size by Batch ID',
    'Request Status',
    'Kvcache usage percent',
    'first_token_latency',
    'prefill_generate_speed_latency',
    'decode_generate_speed_latency',
    'request_latency',
  ]) {
    assert.ok(titles.includes(title), title);
  }
});

for (const dashboard of dashboards) {
  test(`${dashboard.title}: ids and titles are unique, and every panel explains itself`, () => {
    const panels = panelsOf(dashboard);
    assert.equal(new Set(withRows(dashboard).map(({ id }: any) => id)).size, withRows(dashboard).length);
    assert.equal(new Set(panels.map(({ title }: any) => title)).size, panels.length);
    for (const { title, description, fieldConfig } of panels) {
      assert.ok(description && fieldConfig.defaults.noValue, title);
    }
  });

  test(`${dashboard.title}: the panels tile the grid`, () => {
    const cells = new Set<number>();
    for (const { title, gridPos } of dashboard.panels) {
      const { x, y, w, h } = gridPos;
      assert.ok([x, y, w, h].every(Number.isInteger) && x + w <= 24, title);
      for (let cell = 0; cell < w * h; cell++) {
        const position = (y + Math.floor(cell / w)) * 24 + x + (cell % w);
        assert.ok(!cells.has(position), `${title} overlaps another panel`);
        cells.add(position);
      }
    }
    assert.equal(cells.size, Math.max(...cells) + 1);
  });

  test(`${dashboard.title}: every variable is used, and every one that is used exists`, () => {
    const used = [...JSON.stringify(dashboard).matchAll(/\$\{?([a-z]\w*)/g)].map(([, name]) => name);
    // Panels take ad hoc filters without naming them. Only annotations need to.
    const mustBeNamed = ({ type }: any) => type !== 'adhoc' || dashboard.annotations.list.length > 0;
    const defined = dashboard.templating.list.filter(mustBeNamed).map(({ name }: any) => name);
    assert.deepEqual(new Set(used), new Set(defined));
  });

  test(`${dashboard.title}: links lead to the other dashboards, with the time range and variables`, () => {
    assert.deepEqual(
      new Set(dashboard.links.filter((link: any) => link.keepTime && link.includeVars).map(({ url }: any) => url)),
      new Set(dashboards.filter((other) => other !== dashboard).map(({ uid }) => `/d/${uid}`)),
    );
  });
}
