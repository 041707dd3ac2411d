// A label filter keeps its meaning when its operator changes. A sum of running requests tells which jobs it selects.
import { choose, combobox, expect, expectSaved, explore, panel, test } from './viewer';
import { ODD_JOB, PATTERN_JOB } from './store';

const RUNNING = { metric: 'num_requests_running', function: 'max', instant: true };
const TWO_JOBS = { key: 'job_id', operator: '=|', values: [ODD_JOB, PATTERN_JOB] };

test('a list becomes a regex of all its values, and a list again', async ({ page }) => {
  await explore(page, { ...RUNNING, filters: [TWO_JOBS] });
  await choose(combobox(page, 'Operator'), '=~');
  await expectSaved(page, { filters: [{ operator: '=~' }] });
  await page.reload();
  await expect(panel(page, 'Result')).toHaveText('Result7');
  await choose(combobox(page, 'Operator'), '=|');
  await expectSaved(page, { filters: [TWO_JOBS] });
});

test('an operator that takes one value is refused for several', async ({ page }) => {
  await explore(page, { ...RUNNING, filters: [TWO_JOBS] });
  await choose(combobox(page, 'Operator'), '=');
  await expect(page.getByRole('alert')).toHaveText('= takes one value. Remove the others first.');
  await expect(combobox(page, 'Operator')).toHaveValue('=|');
  await expect(panel(page, 'Result')).toHaveText('Result7');
});

test("a regex's suggested value matches only itself", async ({ page }) => {
  await explore(page, { ...RUNNING, filters: [{ key: 'job_id', operator: '=~', value: '/team/.*' }] });
  await combobox(page, 'Value').click();
  await page.getByRole('option', { name: '/team/a\\.b' }).click();
  await expect(panel(page, 'Result')).toHaveText('Result4');
});

test('a filter compares a label with a number', async ({ page }) => {
  const filters = [
    { key: 'job_id', operator: '=', value: ODD_JOB },
    { key: 'engine', operator: '=', value: '1' },
  ];
  await explore(page, { ...RUNNING, filters });
  for (const [operator, sum] of [
    ['<', 1],
    ['<=', 3],
    ['>=', 2],
  ] as const) {
    await choose(combobox(page, 'Operator').last(), operator);
    await expect(panel(page, 'Result')).toHaveText(`Result${sum}`);
  }
});
