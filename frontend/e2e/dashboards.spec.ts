// The provisioned dashboards draw every panel, through the frontend's real interpolation and transformations.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expandRows, panelsSettled } from '../scripts/settling';
import { colouredPixels, expect, panel, test } from './viewer';
import { ROOT } from './store';

for (const file of readdirSync(join(ROOT, 'dashboards'))) {
  const dashboard = JSON.parse(readFileSync(join(ROOT, 'dashboards', file), 'utf8'));
  const panels = dashboard.panels.flatMap((item) => (item.type === 'row' ? (item.panels ?? []) : [item]));

  test(`${dashboard.title} draws every panel`, async ({ page }) => {
    await page.goto(`/d/${dashboard.uid}`);
    await panelsSettled(page);
    await expandRows(page);
    for (const { id, title, type } of panels) {
      const drawn = page.locator(`[data-viz-panel-key="panel-${id}"]`);
      await expect(drawn.getByTestId('data-testid panel content'), title).not.toBeEmpty();
      await expect(drawn.getByTestId(/no-data|Panel status error|Alert error/), title).toHaveCount(0);
      if (type === 'timeseries' || type === 'trend') {
        expect(await colouredPixels(drawn), title).toBeGreaterThan(20);
      }
    }
  });
}

test("the fleet's table opens one serve, over the time that it ran", async ({ page }) => {
  await page.goto('/d/finelog-vllm-fleet');
  await panel(page, 'Serves').getByRole('link', { name: '/demo/baseline' }).click();
  await expect(page).toHaveURL(/\/d\/finelog-vllm-serve/);
  const { searchParams } = new URL(page.url());
  const time = (name: string) => Number(searchParams.get(name)) || Date.parse(searchParams.get(name)!);
  expect(searchParams.get('var-job')).toBe('/demo/baseline');
  // The demo's baseline serve runs for 45 minutes.
  expect(Math.abs((time('to') - time('from')) / 60_000 - 45)).toBeLessThan(6);
  await expect(panel(page, 'Generated tokens')).toHaveText(/\d/);
});

test('the chosen job stays when the range moves past its end, and the panels say when it was last seen', async ({
  page,
}) => {
  // The demo's baseline serve ended about a quarter of an hour before the others.
  await page.goto('/d/finelog-vllm-serve?var-job=/demo/baseline&from=now-3h&to=now');
  await panelsSettled(page);
  const answers: string[] = [];
  page.on('response', async (response) => void answers.push(await response.text().catch(() => '')));
  await page.getByTestId('data-testid TimePicker Open Button').click();
  await page.getByText('Last 5 minutes').click();
  await panelsSettled(page);
  await expect(page.getByText('/demo/baseline (no samples here)')).toBeVisible();
  expect(new URL(page.url()).searchParams.getAll('var-job')).toEqual(['/demo/baseline']);
  expect(answers.join()).toContain('The selection was last seen at');
});

test("a quantile's tile shows its bounds, and compare names its jobs", async ({ page }) => {
  await page.goto('/d/finelog-vllm-serve?var-job=/demo/baseline');
  await expect(panel(page, 'Request p99')).toContainText(/\d+ s to \d+ s/);
  await page.goto('/d/finelog-vllm-compare?var-job=/demo/chat&var-baseline=/demo/baseline');
  await expect(panel(page, 'Differences').getByRole('columnheader')).toHaveText([
    'Measure',
    '/demo/chat',
    '/demo/baseline (baseline)',
    'Change',
  ]);
});

test("the fleet's table has each percentile once, and no column that is for programs", async ({ page }) => {
  await page.goto('/d/finelog-vllm-fleet');
  const headers = panel(page, 'Serves').getByRole('columnheader');
  await expect(headers.filter({ hasText: /p99|First seen|_/ })).toHaveText(['First token, p99', 'Request, p99']);
});
