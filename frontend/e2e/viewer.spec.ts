// What the viewer adds to Grafana's components: its opening range, what it says of the source, and what it never loads.
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { panelsSettled } from '../scripts/settling';
import { serve } from './serve';
import { BINARY } from './store';
import { cells, expect, explore, legend, panel, test } from './viewer';

test('a run of long ago is shown without a range in the address', async ({ page }) => {
  const [scrape, store] = [test.info().outputPath('scrape.txt'), test.info().outputPath('store')];
  writeFileSync(scrape, '# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{model_name="m"} 7\n');
  const scrapes = ['10:00', '10:01', '10:02'].map((time) => `${scrape}@${Date.parse(`2025-03-01T${time}Z`)}`);
  execFileSync(BINARY, ['import', '--to', store, '--job', '/old/run', ...scrapes], { stdio: 'pipe' });
  const { url, stop } = await serve(store);
  try {
    await page.goto(`${url}/?timezone=utc`);
    await expect(page.getByRole('button', { name: /^Time range selected/ })).toContainText(
      '2025-03-01 10:00:00 to 2025-03-01 10:02:01',
    );
    await expect(panel(page, 'Request Status').locator('canvas')).toBeVisible();
    await panelsSettled(page);

    const query = JSON.stringify({ metric: 'num_requests_running', groupBy: ['job_id'] });
    await page.goto(`${url}/explore?${new URLSearchParams({ query })}`);
    await expect(legend(page)).toHaveText(['/old/run']);
    await panelsSettled(page);
  } finally {
    await stop();
  }
});

test('a source without samples says why', async ({ page, consoleErrors }) => {
  const store = test.info().outputPath('empty');
  mkdirSync(store);
  const { url, stop } = await serve(store);
  try {
    await page.goto(`${url}/d/absent`);
    await expect(page.getByRole('alert', { name: 'No samples of vLLM could be read' })).toContainText(store);
    await expect(page.getByRole('alert', { name: 'There is no dashboard at /d/absent' })).toBeVisible();
    expect(consoleErrors.splice(0)).toEqual([expect.stringMatching(/status of \d+.*\/span$/)]);
  } finally {
    await stop();
  }
});

test('the pages have no settings, say what the source holds, and may load nothing from elsewhere', async ({
  page,
  viewer,
  consoleErrors,
}) => {
  await page.goto('/explore');
  await expect(page.getByRole('tab')).toHaveText(['Serve', 'Fleet', 'Serve details', 'Compare', 'Requests', 'Explore']);
  await page.getByRole('button', { name: 'About' }).click();
  await expect(page.getByRole('status').filter({ hasText: /^Reading telemetry_v1.vllm: \d+ rows/ })).toBeVisible();
  const licences = await page.getByRole('link', { name: 'Third-party licences' }).getAttribute('href');
  expect(await (await page.request.get(licences!)).text()).toMatch(/^@grafana\/ui \S+ \(Apache-2.0\)$/m);

  // The same server under its other name is another origin. A refusal is logged, which would fail any other test.
  const logo = `${viewer.url.replace('127.0.0.1', 'localhost')}/public/plugins/finelog-vllm-datasource/img/logo.svg`;
  await page.evaluate(
    (src) =>
      Object.assign(new Image(), { src })
        .decode()
        .catch(() => undefined),
    logo,
  );
  await expect.poll(() => consoleErrors).toEqual([expect.stringContaining('Content Security Policy')]);
  consoleErrors.splice(0);
});

test("an instant query's series are listed with their whole names", async ({ page }) => {
  const sums = 'sum by (model_name) (last_over_time(vllm:num_requests_running{model_name=~"one|two|eight"}[1h]))';
  await explore(page, { queryType: 'promql', instant: true, expr: `sort(${sums})` });
  const listed = panel(page, 'Result').getByRole('cell');
  await expect(listed).toHaveText(['{model_name="one"}', '1', '{model_name="two"}', '2', '{model_name="eight"}', '8']);
});

test('numbers that JSON lacks reach a table', async ({ page }) => {
  const numbers = ['NaN', 'inf', '-inf'].map((text, at) => `CAST('${text}' AS DOUBLE) AS n${at}`);
  await explore(page, { queryType: 'sql', format: 'table', rawSql: `SELECT ${numbers}, 0.25 AS plain` });
  await expect(cells(page)).toHaveText(['NaN', '∞', '-∞', '0.250']);
});
