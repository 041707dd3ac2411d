// A request that fails says so, and changes nothing that the user chose.
import type { Route } from '@playwright/test';
import { panelsSettled } from '../scripts/settling';
import { expect, panel, test } from './viewer';

const FAILURES: Array<[string, (route: Route) => Promise<void>, RegExp]> = [
  ['no answer', (route) => route.abort('connectionrefused'), /can't be reached/],
  ['an answer that is not JSON', (route) => route.fulfill({ status: 503, body: 'Overloaded' }), /503.*Overloaded/],
  ['an error', (route) => route.fulfill({ status: 500, json: { message: 'The plugin exited' } }), /The plugin exited/],
];

/** Chromium logs each failed request, and Grafana's scenes each failed variable and annotation. */
const EXPECTED = /^Failed to load resource|^SceneVariableSet updateAndValidate error|^AnnotationsDataLayer/;

for (const [name, fail, message] of FAILURES) {
  test(`a dashboard that gets ${name} shows why, and keeps its job`, async ({ page, consoleErrors }) => {
    await page.goto('/d/finelog-vllm-serve?var-job=/demo/baseline');
    await panelsSettled(page);
    const refresh = page.getByTestId('data-testid RefreshPicker run button');
    await page.route('**/api/ds/query*', fail);
    await refresh.click();
    await expect(panel(page, 'Request Status')).toContainText(message);
    await panelsSettled(page);
    await expect(page.getByTestId('no-data')).toHaveCount(0);

    await page.unrouteAll();
    await refresh.click();
    await expect(panel(page, 'Request Status').locator('canvas')).toBeVisible();
    expect(new URL(page.url()).searchParams.getAll('var-job')).toEqual(['/demo/baseline']);
    expect(consoleErrors.splice(0).filter((error) => !EXPECTED.test(error))).toEqual([]);
  });
}
