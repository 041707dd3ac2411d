// Typing into the editors' list boxes.
import { combobox, enter, expect, expectSaved, explore, legend, panel, savedQuery, sent, tabTo, test } from './viewer';
import { ODD_JOB } from './store';

const FILTER = { key: 'job_id', operator: '!=', value: '/demo/chat' };
const FILLED = { metric: 'num_requests_waiting', function: 'last', aggregation: 'max', filters: [FILTER] };

for (const [box, typed, saved] of [
  ['Metric', 'num_requests_running', { metric: 'num_requests_running', function: 'last' }],
  ['Metric', 'num_preem', { metric: 'num_preemptions_total', function: 'rate' }],
  ['Metric', 'not_listed', { metric: 'not_listed' }],
  ['Function', 'ma', { function: 'max' }],
  ['Across series', 'avg', { aggregation: 'avg' }],
  ['Operator', '=', { filters: [{ ...FILTER, operator: '=' }] }],
  ['Value', '/demo/ray', { filters: [{ ...FILTER, value: '/demo/ray' }] }],
  ['Value', '/demo/r', { filters: [{ ...FILTER, value: '/demo/r' }] }],
  ['Group by', 'model_n', { groupBy: ['model_name'] }],
] as const) {
  test(`typing ${typed} and Enter in ${box} chooses it, and keeps the focus`, async ({ page }) => {
    await explore(page, FILLED);
    await expect(legend(page)).toHaveCount(1);
    await tabTo(combobox(page, box));
    await enter(page, typed);
    await expectSaved(page, saved);
    await expect(combobox(page, box)).toBeFocused();
    await expect(page.getByRole('option')).toHaveCount(0);
  });
}

test('Enter takes the typed value, also from a list that has not caught up with the typing', async ({ page }) => {
  await explore(page, FILLED);
  await combobox(page, 'Value').click();
  await expect(page.getByRole('option', { name: '/demo/ray' })).toBeVisible();
  await enter(page, '/demo/ray');
  await expectSaved(page, { filters: [{ value: '/demo/ray' }] });
});

test('text that matches no choice is refused with a reason, and the query stays', async ({ page }) => {
  await explore(page, FILLED);
  await tabTo(combobox(page, 'Function'));
  await enter(page, 'median');
  await expect(page.getByRole('alert')).toHaveText('No choice matches “median”.');
  await expect(combobox(page, 'Function')).toHaveValue('last');
  await enter(page, 'min');
  await expectSaved(page, { ...FILLED, function: 'min' });
  await expect(page.getByRole('alert')).toBeHidden();
});

test('the arrow keys choose among the matches', async ({ page }) => {
  await explore(page, FILLED);
  await combobox(page, 'Function').click();
  await page.keyboard.type('m');
  await expect(page.getByRole('option')).toHaveText([/^min/, /^max/]);
  await page.keyboard.press('ArrowDown');
  await page.keyboard.press('Enter');
  await expectSaved(page, { function: 'max' });
});

test('Escape, and Tab through an open list, change nothing', async ({ page }) => {
  await explore(page, FILLED);
  await combobox(page, 'Function').click();
  await page.keyboard.type('min');
  await page.keyboard.press('Escape');
  await combobox(page, 'Across series').click();
  await expect(page.getByRole('option')).toHaveCount(4);
  await page.keyboard.press('Tab');
  // The next box has a tooltip, which takes the focus first.
  await page.keyboard.press('Tab');
  await expect(combobox(page, 'Table')).toBeFocused();
  const { query } = await sent(page, () => page.getByRole('button', { name: 'Run query' }).click());
  expect(query).toMatchObject(FILLED);
});

test('an answer that arrives during the typing leaves the text alone', async ({ page }) => {
  let release = () => {};
  const held = new Promise<void>((resolve) => (release = resolve));
  await page.route('**/api/ds/query*', (route) => held.then(() => route.continue()));
  await explore(page, FILLED);
  await combobox(page, 'Value').click();
  await page.keyboard.type('/demo/');
  release();
  await expect(legend(page)).toHaveCount(1);
  await expect(combobox(page, 'Value')).toHaveValue('/demo/');
});

for (const operator of ['=', '=|']) {
  test(`Run takes a value of ${operator} that was typed and not confirmed`, async ({ page }) => {
    const filters = [{ key: 'job_id', operator, value: '/absent' }];
    await explore(page, { metric: 'num_requests_running', function: 'max', instant: true, filters });
    await expect(panel(page, 'Result')).toContainText('No data');
    await combobox(page, 'Value').click();
    await page.keyboard.type(ODD_JOB);
    await page.getByRole('button', { name: 'Run query' }).click();
    await expect(panel(page, 'Result')).toHaveText(/^Result\D*3$/);
  });
}

test('values are typed into a list one after another', async ({ page }) => {
  await explore(page, { metric: 'time_to_first_token_seconds', function: 'quantile', quantiles: [0.5] });
  await tabTo(combobox(page, 'Quantiles'));
  for (const text of ['p9', 'p50', '99.5%']) {
    await page.keyboard.type(text);
    await page.keyboard.press('Enter');
  }
  await expect(legend(page)).toHaveText(['p9', 'p50', 'p99.5']);
  await tabTo(page.getByRole('button', { name: 'Remove p99.5' }), 'Shift+Tab');
  await page.keyboard.press('Enter');
  await expect.poll(() => savedQuery(page).quantiles).toEqual([0.09, 0.5]);
});
