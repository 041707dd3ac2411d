// Annotations. The demo's chat serve restarts replica 1 once, and later loses replica 2's telemetry for three minutes.
import { panelsSettled } from '../scripts/settling';
import { addFilter, cells, expect, openSaved, panel, test, writeSql } from './viewer';

test('the ready-made annotations find the restart and the gaps', async ({ page }) => {
  await openSaved(page, 'annotation');
  const texts = cells(page).filter({ hasText: 'Replica' });
  await expect(page.getByRole('radio', { name: 'Restarts' })).toBeChecked();
  await expect(texts).toHaveText([/^Replica 1\S* of \/demo\/chat$/]);

  await page.getByRole('radio', { name: 'Telemetry gaps' }).click();
  await expect(texts).toHaveText([/^Replica 2\S* of \/demo\/chat$/]);
  await expect(cells(page).filter({ hasText: 'No telemetry' }).last()).toHaveText(/for 3m( \d+s)?$/);

  await addFilter(page, 'job_id', '/demo/baseline');
  await expect(panel(page, 'Result')).toContainText('No data');
});

test("an annotation takes the user's own SQL, and doesn't lose it to a click", async ({ page }) => {
  await openSaved(page, 'annotation');
  await page.getByRole('radio', { name: 'SQL' }).click();
  await writeSql(page, `SELECT $__timeTo - 60000 AS "time", 'Deployed' AS text`);
  await page.getByRole('radio', { name: 'Findings' }).click();
  await page.getByRole('button', { name: 'Cancel' }).click();
  await expect(cells(page).filter({ hasText: 'Deployed' })).toBeVisible();
  await page.getByRole('radio', { name: 'Findings' }).click();
  await page.getByRole('button', { name: 'Replace' }).click();
  await expect(cells(page).filter({ hasText: /KV/ }).first()).toBeVisible();
});

test('an annotation saved as SQL without a type runs that SQL', async ({ page }) => {
  await openSaved(page, 'annotation', {
    rawSql: `SELECT MAX(timestamp_ms) AS "time", concat('Last seen: ', job_id) AS text FROM telemetry_v1 GROUP BY job_id`,
    filters: [{ key: 'job_id', value: '/demo/baseline' }],
    with: null,
  });
  await expect(cells(page).filter({ hasText: 'Last seen' })).toHaveText(['Last seen: /demo/baseline']);
  await expect(page.getByRole('radio', { name: 'SQL' })).toBeChecked();
  await expect(page.locator('.view-lines')).toContainText('MAX(timestamp_ms)');
});

test('annotations are drawn on a dashboard', async ({ page }) => {
  await page.goto('/d/finelog-vllm-serve?var-job=/demo/chat');
  const marks = panel(page, 'Request Status').getByRole('mark');
  await expect(marks.and(page.getByLabel(/KV/)).first()).toBeAttached();
  const restarts = marks.and(page.getByLabel(/^Restart: Replica 1/));
  await expect(restarts).toHaveCount(0);
  await page.getByText('Restarts', { exact: true }).click();
  await expect(restarts).toHaveCount(1);
});

test('ad hoc filters apply to the marks', async ({ page }) => {
  const restartsWith = async (filter: string) => {
    await page.goto(`/d/finelog-vllm-serve?var-job=/demo/chat&var-filters=${encodeURIComponent(filter)}`);
    await page.getByText('Restarts', { exact: true }).click();
    await panelsSettled(page);
    return panel(page, 'Request Status')
      .getByRole('mark')
      .and(page.getByLabel(/^Restart: /));
  };
  await expect(await restartsWith('task_id|=|/demo/chat/1')).toHaveCount(1);
  await expect(await restartsWith('task_id|=|/demo/chat/0')).toHaveCount(0);
});
