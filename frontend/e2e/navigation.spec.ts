// Moving about the viewer: its tabs, its addresses, its time picker and its charts' marks.
import { panelsSettled } from '../scripts/settling';
import { choose, combobox, expect, expectSaved, legend, panel, test } from './viewer';

const SERVE = '/d/finelog-vllm-serve';

test('the tabs keep the job and the time range', async ({ page }) => {
  await page.goto(`${SERVE}?var-job=/demo/baseline`);
  await page.getByRole('button', { name: /^Time range selected/ }).click();
  await page.getByText('Last 3 hours').click();
  for (const name of ['Explore', 'Serve']) {
    await page.getByRole('tab', { name, exact: true }).click();
    await expect(page.getByRole('tab', { name, exact: true, selected: true })).toBeVisible();
  }
  await panelsSettled(page);
  await expect(page.getByRole('button', { name: /^Time range selected/ })).toContainText('Last 3 hours');
  expect(new URL(page.url()).searchParams.getAll('var-job')).toEqual(['/demo/baseline']);
});

test("Explore's query outlasts a reload", async ({ page }) => {
  await page.goto('/explore');
  await choose(combobox(page, 'Metric'), 'time_to_first_token_seconds');
  await expectSaved(page, { metric: 'time_to_first_token_seconds' });
  await page.reload();
  await expect(legend(page)).toHaveText(['p50', 'p90', 'p99']);
});

for (const width of [390, 1280, 1440]) {
  test(`the time picker opens on the screen at ${width} px`, async ({ page }) => {
    await page.setViewportSize({ width, height: 1000 });
    for (const path of [SERVE, '/d/finelog-vllm-fleet', '/d/finelog-vllm-compare', '/explore']) {
      await page.goto(path);
      await panelsSettled(page);
      await page.getByRole('button', { name: /^Time range selected/ }).click();
      const { x, width: wide } = (await page.locator('#TimePickerContent').boundingBox())!;
      expect(x, path).toBeGreaterThanOrEqual(0);
      expect(x + wide, path).toBeLessThanOrEqual(width);
    }
  });
}

test("a chart can be hovered over and dragged inside a finding's band", async ({ page }) => {
  await page.goto(`${SERVE}?var-job=/demo/chat`);
  await panelsSettled(page);
  const mark = panel(page, 'Request Status').getByRole('mark').and(page.getByLabel(/KV/)).first();
  await mark.hover();
  await expect(page.getByRole('tooltip')).toContainText('KV');

  const { x, y, width } = (await mark.boundingBox())!;
  await page.mouse.move(x + width / 4, y - 40, { steps: 3 });
  await expect(page.locator('#grafana-portal-container')).toContainText(/waiting/i);
  await page.mouse.down();
  await page.mouse.move(x + width, y - 40, { steps: 3 });
  await page.mouse.up();
  await expect(page).toHaveURL(/from=\d/);
});
