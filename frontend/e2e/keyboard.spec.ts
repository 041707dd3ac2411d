// Each editor can be filled in from start to end without a mouse.
import type { Page } from '@playwright/test';
import { cells, combobox, enter, expect, expectSaved, legend, openSaved, tabTo, test } from './viewer';
import { ODD_JOB } from './store';

async function press(page: Page, button: string | RegExp) {
  await tabTo(page.getByRole('button', { name: button }).first());
  await page.keyboard.press('Enter');
}

/** Tab stops at the checked button of a group, and the arrow keys go on from there. */
async function switchMode(page: Page, from: string, to: string) {
  await tabTo(page.getByRole('radio', { name: from, exact: true }), 'Shift+Tab');
  await page.keyboard.press('ArrowRight');
  await expect(page.getByRole('radio', { name: to, exact: true })).toBeChecked();
}

async function addFilter(page: Page, label: string, value: string) {
  await press(page, 'Add filter');
  await expect(combobox(page, 'Label').last()).toBeFocused();
  await enter(page, label);
  await expect(combobox(page, 'Label').last()).toHaveValue(label);
  await tabTo(combobox(page, 'Value').last());
  await enter(page, value);
}

async function typeSql(page: Page, sql: string) {
  await tabTo(page.locator('.monaco-editor textarea'));
  await page.keyboard.press('ControlOrMeta+a');
  await page.keyboard.type(sql);
  await page.keyboard.press('ControlOrMeta+Enter');
}

test('the builder', async ({ page }) => {
  await page.goto('/explore');
  await tabTo(combobox(page, 'Metric'));
  await enter(page, 'first token seconds');
  await tabTo(combobox(page, 'Function'));
  await enter(page, 'share');
  await tabTo(page.getByRole('textbox', { name: 'Threshold' }));
  await enter(page, '0.5');
  await tabTo(page.getByLabel('Cumulative'));
  await page.keyboard.press('Space');
  await addFilter(page, 'job_id', '/demo/chat');
  await tabTo(combobox(page, 'Group by'));
  await enter(page, 'job_id');
  await tabTo(page.getByRole('textbox', { name: 'Legend' }));
  await enter(page, 'Fast in {{job_id}}');
  await expect(legend(page)).toHaveText(['Fast in /demo/chat']);
  await switchMode(page, 'Range', 'Instant');
  await expectSaved(page, { function: 'share_below', threshold: 0.5, cumulative: true, instant: true });

  await tabTo(page.getByRole('button', { name: 'Remove filter' }), 'Shift+Tab');
  await page.keyboard.press('Enter');
  await expectSaved(page, { filters: [] });
  await expect(page.getByRole('button', { name: 'Add filter' })).toBeFocused();
});

test('SQL with a metric table, and then a diagnosis', async ({ page }) => {
  await page.goto('/explore');
  await switchMode(page, 'Builder', 'SQL');
  await typeSql(page, 'SELECT value FROM metric1');
  await addFilter(page, 'job_id', '/demo/chat');
  await press(page, 'Add metric table');
  await tabTo(combobox(page, 'Metric'), 'Shift+Tab');
  await enter(page, 'num_requests_running');
  await expectSaved(page, { rawSql: 'SELECT value FROM metric1', with: { metric1: { function: 'avg' } } });

  await switchMode(page, 'SQL', 'PromQL');
  await switchMode(page, 'PromQL', 'Chart');
  await switchMode(page, 'Chart', 'Summary');
  await switchMode(page, 'Summary', 'Logs');
  await switchMode(page, 'Logs', 'Diagnose');
  await expect(cells(page).filter({ hasText: /KV/ }).first()).toBeVisible();
});

test('the variable editor', async ({ page }) => {
  await openSaved(page, 'variable');
  const values = page.getByRole('region', { name: 'Preview of values' }).getByTestId('option');
  await tabTo(combobox(page, 'Values of'));
  await enter(page, 'model');
  await tabTo(combobox(page, 'Metric'));
  await enter(page, 'num_requests_running');
  await addFilter(page, 'job_id', ODD_JOB);
  await expect(values).toHaveText(['one', 'two']);
  await tabTo(page.getByRole('button', { name: 'Clear value' }).last(), 'Shift+Tab');
  await page.keyboard.press('Enter');
  await expect(combobox(page, 'Metric')).toHaveValue('');

  await switchMode(page, 'Label values', 'Metric names');
  await switchMode(page, 'Metric names', 'SQL');
  await typeSql(page, 'SELECT 6 * 7');
  await expect(values).toHaveText(['42']);
});

test('the annotation editor', async ({ page }) => {
  await openSaved(page, 'annotation');
  await addFilter(page, 'job_id', '/demo/chat');
  await switchMode(page, 'Restarts', 'Telemetry gaps');
  await expect(cells(page).filter({ hasText: 'No telemetry' }).first()).toBeVisible();
  await switchMode(page, 'Telemetry gaps', 'Findings');
  await switchMode(page, 'Findings', 'SQL');
  await typeSql(page, `SELECT $__timeTo - 60000 AS time, 'Deployed' AS text`);
  await expect(cells(page).filter({ hasText: 'Deployed' })).toBeVisible();
});

test('the help', async ({ page }) => {
  await page.goto('/explore');
  await press(page, 'Help');
  await press(page, 'Use this query');
  await expect(legend(page)).toHaveText(['p50', 'p90', 'p99']);
});
