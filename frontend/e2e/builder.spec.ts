// Building a metric query, and turning it into SQL.
import { addFilter, cells, choose, colouredPixels, expect, explore, legend, panel, runSql, sent, test } from './viewer';
import { ODD_JOB } from './store';

const FIRST_TOKEN = 'time_to_first_token_seconds';
const CHAT = [{ key: 'job_id', operator: '=', value: '/demo/chat' }];

test('choosing a histogram draws its quantiles', async ({ page }) => {
  await page.goto('/explore');
  const metric = page.getByRole('combobox', { name: 'Metric' });
  await metric.click();
  await metric.fill('first_token');
  await page.getByRole('option', { name: new RegExp(`^${FIRST_TOKEN} histogram, seconds · .+`) }).click();
  await expect(legend(page)).toHaveCount(3);
  await expect.poll(() => colouredPixels(panel(page, 'Result'))).toBeGreaterThan(1000);

  await page.getByRole('combobox', { name: 'Function' }).click();
  await expect(page.getByRole('option')).toHaveText([/^quantile/, /^mean/, /^share_below/, /^heatmap/]);
  await page.keyboard.press('Escape');

  await addFilter(page, 'job_id', '/demo/chat');
  await choose(page.getByRole('combobox', { name: 'Quantiles' }), 'p95');
  await page.keyboard.press('Escape');
  await choose(page.getByRole('combobox', { name: 'Group by' }), 'job_id');
  await page.keyboard.press('Escape');
  await page.getByRole('textbox', { name: 'Legend' }).fill('{{job_id}} p{{percentile}}');
  await page.keyboard.press('Enter');
  await expect(legend(page)).toHaveText(['p50', 'p90', 'p95', 'p99'].map((name) => `/demo/chat ${name}`));

  await page.getByText('Bounds', { exact: true }).click();
  await expect(legend(page)).toHaveCount(12);
});

test('a gauge offers its own functions, and an instant value', async ({ page }) => {
  await explore(page, { metric: FIRST_TOKEN, function: 'quantile', quantiles: [0.5], bounds: true });
  await choose(page.getByRole('combobox', { name: 'Metric' }), 'num_requests_running');
  await expect(page.getByRole('combobox', { name: 'Function' })).toHaveValue('avg');
  await expect(page.getByRole('combobox', { name: 'Across series' })).toHaveValue('sum');
  await addFilter(page, 'job_id', ODD_JOB);
  await page.getByRole('radio', { name: 'Instant' }).click();
  await expect(panel(page, 'Result')).toHaveText(/^Result\D*3$/);
  await choose(page.getByRole('combobox', { name: 'Across series' }), 'max');
  await expect(panel(page, 'Result')).toHaveText(/^Result\D*2$/);
});

test('suggested values follow the other filters, and a half-made filter is not sent', async ({ page }) => {
  const filters = [{ key: 'job_id', operator: '=', value: ODD_JOB }];
  await explore(page, { metric: 'num_requests_running', filters });
  await page.getByRole('button', { name: 'Add filter' }).click();
  await choose(page.getByRole('combobox', { name: 'Label', exact: true }).last(), 'model_name');
  await page.getByRole('combobox', { name: 'Value' }).last().click();
  await expect(page.getByRole('option')).toHaveText(['$job', 'one', 'two']);
  await page.keyboard.press('Escape');
  const { query } = await sent(page, () => page.getByRole('button', { name: 'Run query' }).click());
  expect(query.filters).toEqual(filters);
});

const QUANTILES = { metric: FIRST_TOKEN, function: 'quantile', quantiles: [0.5, 0.99], legend: 'p{{percentile}}' };

for (const [source, selection] of Object.entries({
  first_token_s: QUANTILES,
  [FIRST_TOKEN]: { ...QUANTILES, basis: 'buckets' },
  generation_tokens_total: { metric: 'generation_tokens_total', function: 'rate', groupBy: ['replica'] },
  kv_cache_usage_perc: { metric: 'kv_cache_usage_perc', function: 'max', instant: true },
})) {
  test(`the generated SQL of ${selection.function} on ${source} gives the builder's answer`, async ({ page }) => {
    const range = { from: String(Date.now() - 1_800_000), to: String(Date.now() - 60_000) };
    const start = new URLSearchParams({ ...range, query: JSON.stringify({ ...selection, filters: CHAT }) });
    const built = await sent(page, () => page.goto(`/explore?${start}`));
    await page.getByRole('button', { name: 'Generated SQL' }).click();
    await expect(page.getByLabel('Generated SQL')).toContainText(source);

    const edited = await sent(page, () => page.getByRole('button', { name: 'Edit as SQL' }).click());
    const looks = ({ frames }) =>
      frames.map(({ schema: { fields, meta } }) => [fields.at(-1).name, fields.at(-1).config, meta.notices]);
    expect(looks(edited)).toEqual(looks(built));
    expect(edited.query).toMatchObject({ queryType: 'sql', filters: CHAT });
    const points = ({ frames }) =>
      frames.flatMap(({ data: { values } }) =>
        values.at(-1).flatMap((value, row) => (value === null ? [] : [[values[0][row], value]])),
      );
    expect(points(built).length).toBeGreaterThan(0);
    expect(points(edited)).toEqual(points(built).map((point) => point.map((number) => expect.closeTo(number, 6))));
    await expect(page.getByText('is a running total')).toBeHidden();
  });
}

test('generated SQL keeps its warnings and unit through an edit, until it is detached', async ({ page }) => {
  await explore(page, { metric: FIRST_TOKEN, function: 'share_below', threshold: 0.123, instant: true, filters: CHAT });
  const estimate = panel(page, 'Result').getByLabel(/the share is an estimate/);
  await page.getByRole('button', { name: 'Edit as SQL' }).click();
  await runSql(page, 'SELECT 0.25 AS value');
  await expect(panel(page, 'Result')).toHaveText('Result25%');
  await expect(estimate).toBeVisible();
  await page.getByText('Detach').click();
  await expect(panel(page, 'Result')).toHaveText(/^Result0\.250?$/);
  await expect(estimate).toBeHidden();
});

test('switching modes keeps both the builder and SQL that the user wrote', async ({ page }) => {
  await explore(page, { metric: FIRST_TOKEN, function: 'mean', filters: CHAT });
  await page.getByRole('radio', { name: 'SQL' }).click();
  await page.getByRole('radio', { name: 'Table' }).click();
  await runSql(page, "SELECT DISTINCT job_id FROM telemetry_deltas WHERE name = 'num_requests_running'");
  await expect(cells(page)).toHaveText(['/demo/chat']);

  await page.getByRole('radio', { name: 'Builder' }).click();
  await expect(page.getByRole('combobox', { name: 'Function' })).toHaveValue('mean');
  await expect(legend(page)).toHaveCount(1);
  await page.getByRole('button', { name: 'Edit as SQL' }).click();
  await page.getByRole('dialog', { name: 'Replace your SQL?' }).getByRole('button', { name: 'Cancel' }).click();
  await page.getByRole('radio', { name: 'SQL' }).click();
  await expect(cells(page)).toHaveText(['/demo/chat']);
});

test('a diagnosis lists findings', async ({ page }) => {
  await explore(page, { filters: CHAT });
  await page.getByRole('radio', { name: 'Diagnose' }).click();
  await expect(cells(page).filter({ hasText: /KV/ }).first()).toBeVisible();
});
