// Dashboard variables and ad hoc filters, on Grafana's own variable runners and interpolation.
import type { Page } from '@playwright/test';
import { addFilter, choose, expect, explore, openEditor, openSaved, panel, test, writeSql } from './viewer';
import { ODD_JOB, PATTERN_JOB } from './store';

const datasource = { type: 'finelog-vllm-datasource', uid: 'finelog' };
const TEAM = { key: 'job_id', operator: '=~', value: '/team/.*' };
const JOB = { key: 'job_id', operator: '=|', values: ['$job'] };
const MODEL = { key: 'model_name', operator: '=|', values: ['$model'] };
const RUNNING = { metric: 'num_requests_running', function: 'max', instant: true };
/** These are written as YAML provisioning can leave them: without operators, and with a number for a value. */
const SECOND_ENGINE = [
  { key: 'job_id', value: ODD_JOB },
  { key: 'engine', operator: null, value: 1 },
];

const sumInSql = (condition: string) => ({
  queryType: 'sql',
  format: 'time_series',
  rawSql: `SELECT SUM(peak) AS total FROM (
    SELECT MAX(value) AS peak FROM telemetry_v1
    WHERE name = 'num_requests_running' AND prefix(job_id, '/team/') AND ${condition}
      AND $__conditionalAll(json_get(attributes_json, 'model_name') IN ($model), $model)
    GROUP BY job_id, attributes_json)`,
});

/** Each path that a variable's value can take. They must all give the same sum of running requests. */
const PATHS = {
  List: { ...RUNNING, filters: [TEAM, JOB, MODEL] },
  Equals: { ...RUNNING, filters: [TEAM, { key: 'job_id', operator: '=', value: '$job' }, MODEL] },
  Regex: { ...RUNNING, filters: [TEAM, { key: 'job_id', operator: '=~', value: '$job' }, MODEL] },
  SQL: sumInSql('$__conditionalAll(job_id IN ($job), $job)'),
  Quoted: sumInSql("$__conditionalAll(job_id IN ('$job'), ${job:sqlstring}) AND $__adHocFilters"),
  With: {
    queryType: 'sql',
    format: 'time_series',
    rawSql: 'SELECT value FROM running',
    filters: [TEAM, MODEL],
    with: { running: { ...RUNNING, filters: [JOB] } },
  },
};

async function openDashboard(page: Page) {
  const variable = (name: string, key: string, filters: object[]) => ({
    type: 'query',
    name,
    datasource,
    query: { queryType: 'label_values', key, filters },
    multi: true,
    includeAll: true,
    allValue: '$__all',
  });
  const json = {
    uid: 'variables',
    title: 'Variables',
    time: { from: 'now-1h', to: 'now' },
    templating: {
      list: [
        variable('job', 'job_id', [TEAM]),
        variable('model', 'model_name', [TEAM, JOB]),
        { type: 'adhoc', name: 'filters', datasource },
      ],
    },
    panels: Object.entries(PATHS).map(([title, query], index) => ({
      id: index,
      type: 'stat',
      title,
      datasource,
      gridPos: { x: index * 4, y: 0, w: 4, h: 4 },
      targets: [{ refId: 'A', ...query }],
    })),
  };
  await page.route('**/dashboards/serve.json', (route) => route.fulfill({ json }));
  await page.goto('/d/variables');
  await expectSum(page, 15);
}

async function expectSum(page: Page, sum: number) {
  for (const title of Object.keys(PATHS)) {
    await expect(panel(page, title)).toHaveText(`${title}${sum}`);
  }
}

/** A multi-value variable takes its new values when the focus leaves it. */
async function toggle(page: Page, variable: string, ...values: string[]) {
  const picker = page.getByRole('combobox', { name: variable, exact: true });
  await picker.click();
  for (const value of values) {
    await page.getByRole('option', { name: value }).click();
  }
  await picker.blur();
}

test('chained multi-value variables keep awkward job names as data', async ({ page }) => {
  await openDashboard(page);
  await toggle(page, 'job', ODD_JOB);
  await expectSum(page, 3);
  await toggle(page, 'job', PATTERN_JOB);
  await expectSum(page, 7);

  await page.getByRole('combobox', { name: 'model', exact: true }).click();
  await expect(page.getByRole('option').filter({ hasNotText: 'Selected' })).toHaveText(['All', 'four', 'one', 'two']);
  await page.keyboard.press('Escape');
  await toggle(page, 'model', 'two', 'four');
  await expectSum(page, 6);

  await page.reload();
  await expectSum(page, 6);
});

test('ad hoc filters restrict the builder, SQL subqueries and metric tables', async ({ page }) => {
  await openDashboard(page);
  const pick = (name: string | RegExp) => page.getByRole('option', { name }).first().click();
  await page.getByPlaceholder('label = value').click();
  await pick('job_id');
  await pick(/^= /);
  await pick(ODD_JOB);
  await expectSum(page, 3);

  await page.getByPlaceholder('label = value').click();
  await pick('model_name');
  await pick(/^!= /);
  await expect(page.getByRole('option')).toHaveText(['one', 'two']);
  await pick('one');
  await expectSum(page, 2);
});

test('an ad hoc filter compares a label with a number', async ({ page }) => {
  await openDashboard(page);
  const pick = (name: string | RegExp) => page.getByRole('option', { name }).first().click();
  await page.getByPlaceholder('label = value').click();
  await page.keyboard.type('engine');
  await pick(/^engine$/);
  await pick(/^> /);
  await pick('0');
  await expectSum(page, 2);
});

test('a variable saved without a type is SQL if it holds SQL, and otherwise lists label values', async ({ page }) => {
  const values = page.getByRole('region', { name: 'Preview of values' }).getByTestId('option');
  for (const saved of [{ rawSql: "SELECT 'mine'" }, "SELECT 'mine'"]) {
    await openSaved(page, 'variable', saved);
    await expect(values).toHaveText(['mine']);
    await expect(page.getByRole('radio', { name: 'SQL' })).toBeChecked();
  }

  await openSaved(page, 'variable', { key: 'model_name', metric: 'num_requests_running', filters: SECOND_ENGINE });
  await expect(values).toHaveText(['two']);
  await expect(page.getByRole('radio', { name: 'Label values' })).toBeChecked();
});

test('a panel shows and runs a query with nulls, numbers and filters without operators', async ({ page }) => {
  await explore(page, { ...RUNNING, queryType: null, groupBy: null, adHocFilters: null, filters: SECOND_ENGINE });
  await expect(panel(page, 'Result')).toHaveText('Result2');
  await expect(page.getByRole('combobox', { name: 'Operator' }).last()).toHaveValue('=');
  await expect(page.getByRole('combobox', { name: 'Value', exact: true }).last()).toHaveValue('1');
});

test('the variable editor lists label values, metric names and SQL rows', async ({ page }) => {
  await openEditor(page, 'variable', { 'var-job': ODD_JOB });
  const values = page.getByRole('region', { name: 'Preview of values' }).getByTestId('option');
  await choose(page.getByRole('combobox', { name: 'Values of' }), 'model_name');
  await addFilter(page, 'job_id', '$job');
  await expect(values).toHaveText(['one', 'two']);

  await page.getByRole('radio', { name: 'Metric names' }).click();
  // The import also records the collector's health.
  await expect(values.filter({ hasNotText: 'prometheus_' })).toHaveText(['num_requests_running']);

  await page.getByRole('radio', { name: 'SQL' }).click();
  await expect(values).toHaveText([ODD_JOB]);
  await writeSql(page, "SELECT 7 AS value, 'seven' AS text");
  await page.getByText('Finelog', { exact: true }).click();
  await expect(values).toHaveText(['seven']);
  await expect(values).toHaveAttribute('title', '7');
});
