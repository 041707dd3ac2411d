// PromQL mode: running, errors, completion, options, variables, annotations and the help's examples.
import type { Page } from '@playwright/test';
import { PROMQL_EXAMPLES } from '../src/examples';
import {
  addFilter,
  cells,
  expect,
  expectSaved,
  explore,
  legend,
  openEditor,
  openSaved,
  panel,
  runSql as run,
  sent,
  test,
  writeSql as write,
} from './viewer';
import { ODD_JOB, PATTERN_JOB } from './store';

const datasource = { type: 'finelog-vllm-datasource', uid: 'finelog' };
/** The team's last scrape is a minute older than the store, which grows old while the tests run. */
const running = (matchers: string) => `last_over_time(vllm:num_requests_running{${matchers}}[1h])`;
const TEAM = running('job=~"/team/.*"');
const INSTANT = { queryType: 'promql', expr: '1', instant: true };

const suggestions = (page: Page) => page.locator('.suggest-widget.visible .label-name');
const code = (page: Page) => page.locator('.monaco-editor textarea');

/** Types `typed`, and takes the first suggestion once it is `expected`. */
async function complete(page: Page, typed: string, expected: string) {
  await page.keyboard.type(typed, { delay: 30 });
  await expect(page.locator('.suggest-widget.visible .focused .label-name')).toHaveText(expected);
  await page.keyboard.press('Tab');
}

async function clear(page: Page) {
  await write(page, ' ');
  await page.keyboard.press('Backspace');
}

test('PromQL starts with a query that runs, and keeps its text while another mode is shown', async ({ page }) => {
  await page.goto('/explore');
  await page.getByRole('radio', { name: 'PromQL' }).click();
  await expect(legend(page)).toHaveText([/\/demo\/baseline/, /\/demo\/chat/, /\/demo\/ray/]);
  await write(page, 'vector(7)');
  await page.getByRole('radio', { name: 'Builder' }).click();
  await page.getByRole('radio', { name: 'PromQL' }).click();
  await expect(code(page)).toHaveValue('vector(7)');
});

test('a query is typed, coloured and run', async ({ page }) => {
  await explore(page, INSTANT);
  await clear(page);
  await page.keyboard.type(`sum by (engine) (${TEAM}) > 2`, { delay: 10 });
  await page.keyboard.press('Shift+Enter');
  await expect(panel(page, 'Result')).toContainText('13');
  const colours = await Promise.all(
    ['sum', 'by', 'engine', '"/team/.*"', '1h'].map((text) =>
      page
        .locator('.view-line')
        .getByText(text, { exact: true })
        .evaluate((token) => getComputedStyle(token).color),
    ),
  );
  expect(new Set(colours).size).toBe(colours.length);
});

test('a bad query shows its message, until it is mended', async ({ page }) => {
  await explore(page, INSTANT);
  await run(page, 'no_such_function(up)');
  await expect(page.getByRole('alert', { name: 'Query error' })).toContainText('no_such_function');
  await write(page, '6 * 7');
  await page.getByRole('button', { name: 'Run query' }).click();
  await expect(panel(page, 'Result')).toContainText('42');
  await expect(page.getByRole('alert', { name: 'Query error' })).toBeHidden();
});

test('a function, a metric and a window complete', async ({ page }) => {
  await explore(page, INSTANT);
  await clear(page);
  await complete(page, 'irat', 'irate');
  await complete(page, '(vllm:num_preemptions_t', 'vllm:num_preemptions_total');
  await complete(page, '[', '$__rate_interval');
  await expect(code(page)).toHaveValue('irate(vllm:num_preemptions_total[$__rate_interval])');
});

test('labels and values complete, narrowed by the rest of the selector', async ({ page }) => {
  await explore(page, INSTANT);
  await clear(page);
  await complete(page, 'sum(last_over_time(vllm:num_requests_running{job_i', 'job_id');
  await complete(page, '="/team/o', ODD_JOB);
  await page.keyboard.type('", model_name="', { delay: 30 });
  await expect(suggestions(page)).toHaveText(['one', 'two', '$job']);
  await complete(page, 't', 'two');
  await page.keyboard.type('"}[1h]))');
  await page.keyboard.press('ControlOrMeta+Enter');
  await expect(panel(page, 'Result')).toHaveText('Result2');
});

test('a value that completes in a regex matches only itself', async ({ page }) => {
  await explore(page, INSTANT);
  await clear(page);
  await complete(page, 'sum(last_over_time(vllm:num_requests_running{job=~"/team/a\\\\.', PATTERN_JOB);
  await page.keyboard.type('"}[1h]))');
  await page.keyboard.press('ControlOrMeta+Enter');
  await expect(panel(page, 'Result')).toHaveText('Result4');
});

test('the labels of the aggregated metric complete after by, once each', async ({ page }) => {
  await explore(page, INSTANT);
  // Each visit to the mode mounts a new editor.
  await page.getByRole('radio', { name: 'SQL' }).click();
  await page.getByRole('radio', { name: 'PromQL' }).click();
  await write(page, 'sum(vllm:request_success_total) by ');
  await page.keyboard.type('(finish', { delay: 30 });
  await expect(suggestions(page)).toHaveText(['finished_reason']);
});

test('a list that fails says why, and leaves the other suggestions', async ({ page, consoleErrors }) => {
  await explore(page, INSTANT);
  await write(page, 'up{job=~"(", instance=');
  await page.keyboard.type('"');
  await expect(page.getByText(/^No suggestions: .*regex/i)).toBeVisible();
  await expect(suggestions(page)).toHaveText(['$job']);
  expect(consoleErrors.splice(0)).toEqual([expect.stringContaining('promql/label-values')]);
});

test('a long query wraps, and all of it is shown', async ({ page }) => {
  await explore(page, { ...INSTANT, expr: `${'vector(1) + '.repeat(80)}time()` });
  await expect(page.locator('.view-line').getByText('time', { exact: true })).toBeInViewport({ ratio: 1 });
});

test('the legend names series, and label filters restrict them', async ({ page }) => {
  await explore(page, { queryType: 'promql', expr: TEAM });
  await page.getByRole('textbox', { name: 'Legend' }).fill('model {{model_name}}');
  await page.keyboard.press('Enter');
  await expect(legend(page)).toHaveCount(4);
  await addFilter(page, 'model_name', 'two');
  await expect(legend(page)).toHaveText(['model two']);
});

test('the minimum step sets the time between points', async ({ page }) => {
  await explore(page, { queryType: 'promql', expr: 'vector($__interval_ms)' });
  await expect(legend(page)).toHaveCount(1);
  await page.getByRole('textbox', { name: 'Min step' }).fill('10m');
  const { frames } = await sent(page, () => page.keyboard.press('Enter'));
  const [times, values] = frames[0].data.values;
  expect([times[1] - times[0], values[0]]).toEqual([600_000, 600_000]);
});

test('an instant table has a column for each label', async ({ page }) => {
  await explore(page, { queryType: 'promql', expr: `sum by (model_name) (${TEAM}) > 4` });
  await page.getByRole('radio', { name: 'Instant' }).click();
  await page.getByRole('radio', { name: 'Table' }).click();
  await expect(cells(page)).toHaveText([/\d:\d\d/, 'eight', '8']);
});

test('buckets are shown as a heatmap', async ({ page }) => {
  const expr = 'sum by (le) (increase(vllm:e2e_request_latency_seconds_bucket[$__rate_interval]))';
  await explore(page, { queryType: 'promql', expr, minStep: '5m' });
  await expect(legend(page).first()).toBeVisible();
  const { frames } = await sent(page, () => page.getByRole('radio', { name: 'Heatmap' }).click());
  expect(frames[0].schema.meta.type).toBe('heatmap-rows');
  await expect(page.getByRole('img', { name: 'Heatmap' }).locator('rect').first()).toBeVisible();
});

test('every example in the help runs and has data', async ({ page }) => {
  await explore(page, { queryType: 'promql' });
  await page.getByRole('button', { name: 'Help' }).click();
  for (const { title, query } of PROMQL_EXAMPLES) {
    const { frames } = await sent(page, () => page.getByRole('region', { name: title }).getByRole('button').click());
    const isNumber = (index: number) => frames[0].schema.fields[index].type === 'number';
    const numbers = frames[0].data.values.filter((_, index) => isNumber(index)).flat();
    expect(Math.max(...numbers.filter(Number.isFinite)), title).toBeGreaterThan(0);
    await expect(code(page)).toHaveValue(query.expr!);
  }
});

/** Each way to select by the variable `job`. They must all give the same sum of running requests. */
const SELECTIONS = {
  Regex: 'job=~"$job"',
  Equals: "job='$job'",
  Backticks: 'job=~`${job}`',
};

async function openDashboard(page: Page) {
  const expr = 'label_values(vllm:num_requests_running{job=~"/team/.*"}, job)';
  const json = {
    uid: 'promql',
    title: 'PromQL',
    time: { from: 'now-1h', to: 'now' },
    templating: {
      list: [
        { type: 'query', name: 'job', datasource, query: { queryType: 'promql', expr }, multi: true, includeAll: true },
        { type: 'adhoc', name: 'filters', datasource },
      ],
    },
    panels: Object.entries(SELECTIONS).map(([title, matcher], index) => ({
      id: index,
      type: 'stat',
      title,
      datasource,
      gridPos: { x: index * 4, y: 0, w: 4, h: 4 },
      targets: [{ refId: 'A', ...INSTANT, expr: `sum(${running(matcher)})` }],
    })),
  };
  await page.route('**/dashboards/serve.json', (route) => route.fulfill({ json }));
  await page.goto('/d/promql');
  await expectSum(page, 15);
}

async function expectSum(page: Page, sum: number) {
  for (const title of Object.keys(SELECTIONS)) {
    await expect(panel(page, title)).toHaveText(`${title}${sum}`);
  }
}

test('a multi-value variable keeps awkward job names as data', async ({ page }) => {
  await openDashboard(page);
  const picker = page.getByRole('combobox', { name: 'job', exact: true });
  for (const [job, sum] of [
    [PATTERN_JOB, 4],
    [ODD_JOB, 7],
  ] as const) {
    await picker.click();
    await page.getByRole('option', { name: job }).click();
    await picker.blur();
    await expectSum(page, sum);
  }
});

test("an ad hoc filter offers PromQL's own labels, and restricts each selector", async ({ page }) => {
  await openDashboard(page);
  const pick = (name: string | RegExp) => page.getByRole('option', { name }).first().click();
  await page.getByPlaceholder('label = value').click();
  await page.keyboard.type('job');
  await pick(/^job$/);
  await pick(/^= /);
  await pick(ODD_JOB);
  await expectSum(page, 3);
});

test('the variable editor lists label values, label names, metrics and results', async ({ page }) => {
  await openEditor(page, 'variable', { 'var-job': ODD_JOB });
  const values = page.getByRole('region', { name: 'Preview of values' }).getByTestId('option');
  await page.getByRole('radio', { name: 'PromQL' }).click();
  await expect(values).toContainText(['eight']);
  await run(page, 'label_values(vllm:num_requests_running{job=~"$job"}, model_name)');
  await expect(values).toHaveText(['one', 'two']);
  await run(page, 'label_names(vllm:request_success_total)');
  await expect(values).toContainText(['finished_reason']);
  await run(page, 'metrics(num_requests_run)');
  await expect(values).toHaveText(['vllm:num_requests_running']);
  await run(page, `query_result(sum by (model_name) (${TEAM}) > 4)`);
  await expect(values).toHaveText([/^\{model_name="eight"\} 8 \d+$/]);
});

test('an annotation marks the stretch in which a series is not 0', async ({ page }) => {
  await openSaved(page, 'annotation', { queryType: 'chart', chart: 'restarts' });
  await page.getByRole('radio', { name: 'PromQL' }).click();
  await expectSaved(page, { queryType: 'promql' });
  await page.getByRole('textbox', { name: 'Legend' }).fill('{{model_name}} is busy');
  await page.keyboard.press('Enter');
  await run(page, `${TEAM} > bool 4`);
  await expect(cells(page).filter({ hasText: 'is busy' })).toHaveText(['eight is busy']);
});
