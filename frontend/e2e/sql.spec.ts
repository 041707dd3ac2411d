// SQL mode: running, errors, completion, the hint, metric tables and the help's examples.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { EXAMPLES } from '../src/examples';
import {
  addFilter,
  cells,
  choose,
  expect,
  expectSaved,
  explore,
  legend,
  openSaved,
  runSql,
  savedQuery,
  sent,
  test,
  writeSql,
} from './viewer';
import { ODD_JOB, ROOT } from './store';

const TABLE = { queryType: 'sql', format: 'table', rawSql: 'SELECT 1' };

test('SQL starts with a query that runs, and text columns become labels', async ({ page }) => {
  await page.goto('/explore');
  await page.getByRole('radio', { name: 'SQL' }).click();
  await expect(legend(page)).toHaveText([/\/demo\/baseline/, /\/demo\/chat/, /\/demo\/ray/]);
});

test('a bad query shows its message, until it is mended', async ({ page }) => {
  await explore(page, TABLE);
  await runSql(page, 'SELECT no_such_column FROM telemetry_v1');
  await expect(page.getByRole('alert', { name: 'Query error' })).toContainText('no_such_column');
  await writeSql(page, 'SELECT 6 * 7 AS answer');
  await page.getByRole('button', { name: 'Run query' }).click();
  await expect(cells(page)).toHaveText(['42']);
  await expect(page.getByRole('alert', { name: 'Query error' })).toBeHidden();
});

test('tables, columns, functions, macros and metric names complete', async ({ page }) => {
  await explore(page, TABLE);
  for (const [start, typed, completed] of [
    ['SELECT 1 FROM ', 'telemetry_del', 'telemetry_deltas'],
    ['SELECT 1, ', 'previous_t', 'previous_timestamp_ms'],
    ['SELECT 1, ', 'json_get_fl', 'json_get_float'],
    ['SELECT 1 WHERE ', '$__timeFi', '$__timeFilter'],
    ["SELECT 1 WHERE name = '", 'num_preem', 'num_preemptions_total'],
  ]) {
    await writeSql(page, start);
    await page.keyboard.type(typed, { delay: 30 });
    await expect(page.locator('.suggest-widget.visible .focused')).toContainText(completed);
    await page.keyboard.press('Tab');
    await expect(page.locator('.monaco-editor textarea')).toHaveValue(start + completed);
  }
});

test("summing a counter's raw value brings a hint", async ({ page }) => {
  await explore(page, TABLE);
  const hint = page.getByText('generation_tokens_total is a running total');
  await writeSql(page, "SELECT SUM(value) FROM telemetry_v1 WHERE name = 'generation_tokens_total'");
  await expect(hint).toBeVisible();
  await writeSql(page, "SELECT SUM(delta) FROM telemetry_deltas WHERE name = 'generation_tokens_total'");
  await expect(hint).toBeHidden();
});

test('metric tables and filters are shown, kept and edited', async ({ page }) => {
  await explore(page, {
    ...TABLE,
    rawSql: 'SELECT value FROM running',
    filters: [{ key: 'job_id', operator: '=', value: ODD_JOB }],
    with: { running: { metric: 'num_requests_running', function: 'max', instant: true } },
  });
  await expect(cells(page)).toHaveText(['3']);
  await expect(page.getByRole('combobox', { name: 'Value' })).toHaveValue(ODD_JOB);
  await runSql(page, 'SELECT value * 10 FROM running');
  await expect(cells(page)).toHaveText(['30']);

  const running = page.getByRole('region', { name: 'Metric table running' });
  await running.getByRole('button', { name: 'running', exact: true }).click();
  await addFilter(running, 'model_name', 'two');
  await expect(cells(page)).toHaveText(['20']);

  await page.getByRole('button', { name: 'Add metric table' }).click();
  await page.getByRole('textbox', { name: 'Table name' }).fill('total');
  await page.keyboard.press('Enter');
  await choose(page.getByRole('combobox', { name: 'Metric' }), 'num_requests_running');
  await page.getByRole('radio', { name: 'Instant' }).click();
  await runSql(page, 'SELECT running.value * 10 + total.value FROM running, total');
  await expect(cells(page)).toHaveText(['23']);

  await page.getByRole('button', { name: 'Remove running' }).click();
  await expect(page.getByRole('alert', { name: 'Query error' })).toContainText('running');
});

test('every example in the help runs and has data', async ({ page }) => {
  await page.goto('/explore');
  await page.getByRole('button', { name: 'Help' }).click();
  for (const { title, query } of EXAMPLES) {
    const { frames } = await sent(page, () => page.getByRole('region', { name: title }).getByRole('button').click());
    expect(
      frames[0].data.values.at(-1).some((value) => value > 0),
      title,
    ).toBe(true);
    if (query.rawSql) {
      await expect(page.locator('.monaco-editor .view-line').first()).toHaveText(query.rawSql.split('\n')[0]);
    }
  }
});

test("the manual's first example can be typed, with Enter at the end of each line", async ({ page }) => {
  const example = /```sql\n(.*?)\n```/s.exec(readFileSync(join(ROOT, 'docs/sql.md'), 'utf8'))![1];
  await explore(page, TABLE);
  await writeSql(page, 'x');
  await page.keyboard.press('Backspace');
  const [first, ...others] = example.split('\n');
  await page.keyboard.type(first, { delay: 30 });
  await expect(page.locator('.suggest-widget.visible')).toContainText('decode_tokens');
  await page.keyboard.type(`\n${others.join('\n')}`, { delay: 30 });
  const { query } = await sent(page, () => page.keyboard.press('ControlOrMeta+Enter'));
  expect(query.rawSql).toBe(example);
});

test("a job's name completes after job_id, as a string", async ({ page }) => {
  await explore(page, TABLE);
  await writeSql(page, 'SELECT DISTINCT job_id FROM telemetry_v1 WHERE job_id = ');
  await page.keyboard.type("'");
  await expect(page.locator('.suggest-widget.visible')).toContainText('/demo/chat');
  await page.keyboard.type('/team/o', { delay: 30 });
  await expect(page.locator('.suggest-widget.visible .focused')).toContainText("/team/o'brien");
  await page.keyboard.press('Tab');
  await page.keyboard.press('ControlOrMeta+Enter');
  await expect(cells(page)).toHaveText([ODD_JOB]);
});

for (const [name, work] of Object.entries({
  SQL: { ...TABLE, rawSql: 'SELECT 6 * 7' },
  'a built query': { metric: 'num_requests_running', groupBy: ['replica'] },
})) {
  test(`an example asks before it replaces ${name}`, async ({ page }) => {
    const filters = [{ key: 'job_id', operator: '=', value: '/demo/chat' }];
    await explore(page, { ...work, filters });
    await page.getByRole('button', { name: 'Help' }).click();
    const answer = async (button: string) => {
      await page.getByRole('button', { name: 'Use this query' }).first().click();
      await page.getByRole('dialog', { name: 'Replace your query?' }).getByRole('button', { name: button }).click();
    };
    await answer('Cancel');
    expect(savedQuery(page)).toEqual({ ...work, filters });
    await answer('Replace');
    await expectSaved(page, { ...EXAMPLES[0].query, filters });
  });
}

for (const editor of ['explore', 'variable', 'annotation'] as const) {
  test(`the SQL box of ${editor} shows all of a short query`, async ({ page }) => {
    await openSaved(page, editor, { ...TABLE, rawSql: `SELECT 1 AS "time",${'\n'.repeat(8)}'last line' AS text` });
    await expect(page.locator('.view-line').getByText('text', { exact: true })).toBeInViewport({ ratio: 1 });
  });
}
