// Configuring a source, and "Save & test".
import { join } from 'node:path';
import type { Page } from '@playwright/test';
import { keepSettings } from './grafanaSettings';
import { expect, openEditor, tabTo, test } from './viewer';

async function openSettings(page: Page, jsonData: Record<string, unknown>) {
  const stored = await keepSettings(page, jsonData);
  await openEditor(page, 'settings');
  return stored;
}

test('testing a source says what is wrong, then what was found', async ({ page, viewer, consoleErrors }) => {
  const stored = await openSettings(page, { source: viewer.store });
  await page.getByRole('textbox', { name: /^Source/ }).fill(join(viewer.store, 'absent'));
  await page.getByRole('button', { name: 'Save & test' }).click();
  await expect(page.getByRole('alert')).toContainText('absent');
  // Grafana answers a failed check with status 400, which Chromium logs.
  expect(consoleErrors.splice(0)).toEqual([expect.stringMatching(/status of 400.*\/health$/)]);

  await page.getByRole('textbox', { name: /^Source/ }).fill(viewer.store);
  await page.getByLabel('Lookback').fill('10m');
  await page.getByRole('button', { name: 'Limits' }).click();
  await page.locator('#finelog-maxRows').fill('lots');
  await expect(page.getByText('Enter a whole number')).toBeVisible();
  await page.locator('#finelog-maxRows').fill('5000');
  await page.getByRole('button', { name: 'Save & test' }).click();
  await expect(page.getByRole('status').filter({ hasText: 'telemetry_v1.vllm' })).toBeVisible();
  expect(stored.jsonData).toEqual({
    source: viewer.store,
    lookback: '10m',
    maxRows: 5000,
  });
});

test('provisioned settings are shown: workers as one text, limits as text, and nulls', async ({ page, viewer }) => {
  const workers = 'http://127.0.0.1:7071, http://127.0.0.1:7072';
  const tlsCaCert = '-----BEGIN CERTIFICATE-----';
  const jsonData = { source: viewer.store, workers, tlsCaCert, maxRows: '5000', maxSeries: null, table: null };
  await openSettings(page, jsonData);
  await expect(page.getByLabel('Worker addresses')).toHaveValue('http://127.0.0.1:7071\nhttp://127.0.0.1:7072');
  await expect(page.getByLabel('CA certificate')).toHaveValue(tlsCaCert);
  await expect(page.locator('#finelog-maxRows')).toHaveValue('5000');
  await expect(page.locator('#finelog-maxSeries')).toHaveValue('');
});

test('credentials follow the kind of source, and are stored as secrets', async ({ page, viewer }) => {
  const stored = await openSettings(page, { source: viewer.store });
  await page.getByRole('textbox', { name: /^Source/ }).fill('s3://bucket');
  await expect(page.getByLabel('Secret access key')).toBeVisible();
  await page.getByRole('textbox', { name: /^Source/ }).fill('gs://bucket');
  await expect(page.getByLabel('Service account key')).toBeVisible();
  await page.getByRole('textbox', { name: /^Source/ }).fill('http://127.0.0.1');
  await expect(page.getByLabel('Secret access key')).toBeHidden();
  await page.getByLabel('Bearer token').fill('dummy-token');

  await page.getByRole('textbox', { name: /^Source/ }).fill(viewer.store);
  await page.getByRole('button', { name: 'Save & test' }).click();
  await expect(page.getByLabel('Bearer token')).toHaveValue('configured');
  expect(stored).toEqual({ jsonData: { source: viewer.store }, secrets: { token: 'dummy-token' } });

  await page.getByRole('button', { name: 'Reset' }).click();
  await page.getByRole('button', { name: 'Save & test' }).click();
  await expect.poll(() => stored.secrets).toEqual({});
  await expect(page.getByRole('status').filter({ hasText: 'telemetry_v1.vllm' })).toBeVisible();
});

test('a limit with a comma is refused, and mended, by keyboard', async ({ page, viewer, consoleErrors }) => {
  const stored = await openSettings(page, { source: viewer.store });
  const [rows, save] = [page.locator('#finelog-maxRows'), page.getByRole('button', { name: 'Save & test' })];
  await tabTo(page.getByRole('button', { name: 'Limits' }));
  await page.keyboard.press('Enter');
  await tabTo(rows);
  await page.keyboard.type('1,000');
  await expect(page.getByText('Enter a whole number')).toBeVisible();
  await tabTo(save);
  await page.keyboard.press('Enter');
  await expect(page.getByRole('alert').filter({ hasText: /maxRows must be a whole number.*1,000/ })).toBeVisible();
  await expect(rows).toHaveValue('1,000');
  expect(consoleErrors.splice(0)).toEqual([expect.stringMatching(/status of 400.*\/health$/)]);

  await tabTo(rows, 'Shift+Tab');
  await page.keyboard.type('1000');
  await tabTo(save);
  await page.keyboard.press('Enter');
  await expect(page.getByRole('status').filter({ hasText: 'telemetry_v1.vllm' })).toBeVisible();
  expect(stored.jsonData.maxRows).toBe(1000);
});
