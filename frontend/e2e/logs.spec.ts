// A serve's log, and the telemetry of its nodes.
import {
  addFilter,
  cells,
  choose,
  colouredPixels,
  combobox,
  expect,
  expectSaved,
  explore,
  legend,
  panel,
  test,
} from './viewer';
import { MARKUP_LINE, ODD_JOB } from './store';

test('a finding leads to its log, which can be searched, and a line to its context', async ({ page }) => {
  await page.goto('/d/finelog-vllm-serve?var-job=/demo/chat');
  const restart = panel(page, 'Findings').getByRole('row').filter({ hasText: '1 restart of' });
  await expect(restart).toContainText('CUDA out of memory');
  await restart.getByRole('link', { name: 'Open' }).click();

  const lines = panel(page, 'Result').getByRole('listitem');
  await expect(lines.filter({ hasText: 'Traceback' })).toHaveCount(1);
  await expect(lines.filter({ hasNotText: '/demo/chat/1' })).toHaveCount(0);
  // The replica also started 19 minutes before, which is outside the finding's time.
  await expect(lines.filter({ hasText: 'Listening on port' })).toHaveCount(1);
  await expect(legend(page, 'Logs volume')).toHaveText(['info', 'warning', 'error']);
  expect(await colouredPixels(panel(page, 'Logs volume'))).toBeGreaterThan(20);

  await page.getByLabel('Search', { exact: true }).fill('cuda OUT of');
  await page.keyboard.press('Enter');
  await expect(lines).toHaveCount(1);
  await expect(lines.locator('mark')).toHaveText('CUDA out of');
  await expect(legend(page, 'Logs volume')).toHaveText(['error']);

  await lines.getByRole('button', { name: 'Show context' }).click();
  const context = page.getByRole('dialog').getByRole('listitem');
  await expect(context).toHaveCount(21);
  await expect(context.nth(9)).toContainText("Loading the model's weights");
  await expect(context.nth(10)).toContainText('CUDA out of memory');
  await expect(context.nth(11)).toContainText('in execute_model');
});

test('the editor suggests jobs and levels, and a line stays text', async ({ page }) => {
  await explore(page, { queryType: 'logs' });
  await addFilter(page, 'job_id', ODD_JOB);
  await addFilter(page, 'level', 'warning');
  await expect(panel(page, 'Result').locator('code')).toHaveText([new RegExp(`${MARKUP_LINE}$`)]);
  await expect(panel(page, 'Result').locator('img')).toHaveCount(0);
});

test('an invalid regular expression is named', async ({ page, consoleErrors }) => {
  await explore(page, { queryType: 'logs', regex: 'a(' });
  await expect(page.getByRole('alert').filter({ hasText: 'Query error' })).toContainText('unclosed group');
  expect(consoleErrors.splice(0).filter((error) => !error.startsWith('Failed to load resource'))).toEqual([]);
});

test("the builder offers another table's metrics, and a job selects its nodes", async ({ page }) => {
  await explore(page, { groupBy: ['node_name'], filters: [{ key: 'job_id', value: '/demo/baseline' }] });
  await choose(combobox(page, 'Table'), 'telemetry_v1.node_agent');
  await choose(combobox(page, 'Metric'), 'gpu_power_watts');
  await expectSaved(page, { table: 'telemetry_v1.node_agent', metric: 'gpu_power_watts' });
  await expect(legend(page)).toHaveText([/gpu-2-0/, /gpu-2-1/]);
});

test("the links leave each finding's row as tall as its sentences", async ({ page }) => {
  await page.setViewportSize({ width: 1280, height: 1000 });
  await page.goto('/d/finelog-vllm-serve?var-job=/demo/chat');
  await expect(panel(page, 'Findings').getByRole('link', { name: 'Open' }).first()).toBeVisible();
  const cutTexts = (all: Element[]) =>
    all.filter((cell) => cell.scrollHeight > cell.clientHeight + 1).map((cell) => cell.textContent);
  await expect.poll(() => cells(page, 'Findings').evaluateAll(cutTexts)).toEqual([]);
});
