// The query editor's Chart and Summary modes.
import type { Page } from '@playwright/test';
import { addFilter, cells, choose, combobox, enter, expect, explore, legend, panel, tabTo, test } from './viewer';

const CHAT = [{ key: 'job_id', operator: '=', value: '/demo/chat' }];

const headers = (page: Page) => panel(page, 'Result').getByRole('columnheader');

test('a chart is drawn at once, and another is chosen by typing', async ({ page }) => {
  await explore(page, { filters: CHAT });
  await page.getByRole('radio', { name: 'Chart' }).click();
  await expect(legend(page)).toHaveText([/running/i, /waiting/i]);
  await tabTo(combobox(page, 'Chart'));
  await enter(page, 'first');
  await expect(legend(page)).toHaveText([/average/i, /p50/i, /p90/i, /p99/i]);
});

test('a metric is compared with a baseline since each began', async ({ page }) => {
  await explore(page, { queryType: 'chart', filters: CHAT });
  await choose(combobox(page, 'Chart'), 'since_start');
  await choose(combobox(page, 'Baseline'), '/demo/baseline');
  await choose(combobox(page, 'Metric'), 'time_to_first_token_seconds');
  await expect(headers(page)).toHaveText([/minutes/, /\/demo\/chat/, /\/demo\/baseline/]);
});

test('a summary lists the serves, with the chosen measures and groups', async ({ page }) => {
  await page.goto('/explore');
  await page.getByRole('radio', { name: 'Summary' }).click();
  await expect(cells(page).filter({ hasText: '/demo/baseline' })).toHaveCount(1);
  await addFilter(page, 'job_id', '/demo/chat');
  await choose(combobox(page, 'Measures'), 'preemptions');
  await page.keyboard.press('Escape');
  await choose(combobox(page, 'Group by'), 'replica');
  await page.keyboard.press('Escape');
  await expect(headers(page).filter({ hasText: /replica|preemptions|requests/i })).toHaveText([
    /replica/i,
    /preemptions/i,
  ]);
  await expect(
    cells(page)
      .filter({ hasText: /^\d\/e0$/ })
      .first(),
  ).toBeVisible();
});

test('a summary is compared with a baseline, by keyboard', async ({ page }) => {
  await explore(page, { queryType: 'summary', filters: CHAT });
  await tabTo(combobox(page, 'Measures'));
  await enter(page, 'decode');
  await tabTo(combobox(page, 'Baseline'));
  await enter(page, '/demo/baseline');
  await expect(cells(page).filter({ hasText: 'Decode speed' })).toHaveCount(1);
  await expect(headers(page).filter({ hasText: '/demo/baseline' }).first()).toBeAttached();
});

test('a latency is exact by itself, and an estimate once the basis is buckets', async ({ page }) => {
  // A single number is shown without its legend.
  const query = { metric: 'e2e_request_latency_seconds', quantiles: [0.5, 0.9], instant: true, legend: '{{bounds}}' };
  await explore(page, { queryType: 'metric', ...query, filters: CHAT });
  await expect(panel(page, 'Result')).toContainText('exact');
  await page.getByRole('radio', { name: 'Buckets' }).click();
  await expect(panel(page, 'Result')).toContainText(/\d+ s to \d+ s/);
});

test('goodput is drawn once a limit is typed', async ({ page }) => {
  await explore(page, { queryType: 'chart', chart: 'goodput_share', filters: CHAT });
  await page.getByRole('textbox', { name: 'First token within' }).focus();
  await enter(page, '0.5');
  await expect(legend(page)).toHaveText([/within limits/]);
});
