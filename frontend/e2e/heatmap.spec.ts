// The viewer's heatmap reads frames as Grafana's does, so that it shows their faults.
import type { Page } from '@playwright/test';
import { expect, panel, test } from './viewer';

const MINUTE = 60_000;
const FROM = Date.UTC(2026, 0, 1);
const META = { type: 'heatmap-rows' };

/** A frame of one bucket, which has an observation at each of `minutes`. */
function frame(minutes: number[], config: object = { displayNameFromDS: '10' }) {
  const time = { name: 'Time', type: 'time', config: { interval: MINUTE } };
  return {
    schema: { refId: 'A', meta: META, fields: [time, { name: '10', type: 'number', labels: { le: '10' }, config }] },
    data: { values: [minutes.map((minute) => FROM + minute * MINUTE), minutes.map(() => 1)] },
  };
}

/** Shows `frames` in a heatmap of ten minutes. */
async function show(page: Page, ...frames: object[]) {
  const heatmap = {
    id: 1,
    type: 'heatmap',
    title: 'Heatmap',
    gridPos: { x: 0, y: 0, w: 24, h: 8 },
    fieldConfig: { defaults: { noValue: 'Never shown' }, overrides: [] },
    targets: [{ refId: 'A', metric: 'any' }],
  };
  await page.route('**/dashboards/serve.json', (route) => route.fulfill({ json: { uid: 'h', panels: [heatmap] } }));
  await page.route('**/api/ds/query*', (route) => route.fulfill({ json: { results: { A: { frames } } } }));
  await page.goto(`/d/h?from=${FROM}&to=${FROM + 10 * MINUTE}`);
  return panel(page, 'Heatmap');
}

test('the last frame is drawn, in cells that end at their times and are as wide as the first step', async ({
  page,
}) => {
  const picture = (await show(page, frame([1, 2]), frame([3, 5, 9]))).getByRole('img', { name: 'Heatmap' });
  await expect(picture.locator('rect')).toHaveCount(3);
  const spans = await picture.evaluate((svg) => {
    // The time axis has labels at one, three, five, seven and nine tenths of the range.
    const [one, three] = [...svg.querySelectorAll(':scope > text')].map((label) => Number(label.getAttribute('x')));
    const minute = (x: number) => Math.round(1 + (2 * (x - one)) / (three - one));
    return [...svg.querySelectorAll('rect')].map((cell) => {
      const { x, width } = cell.getBBox();
      return [minute(x), minute(x + width)];
    });
  });
  expect(spans).toEqual([
    [1, 3],
    [3, 5],
    [7, 9],
  ]);
});

for (const [config, label] of [
  [{ displayNameFromDS: '10' }, '10'],
  [{}, '10 10'],
] as const) {
  test(`a row with the config ${JSON.stringify(config)} is labelled ${label}`, async ({ page }) => {
    await expect((await show(page, frame([1, 2], config))).locator('g > text')).toHaveText(label);
  });
}

test('an empty heatmap ignores noValue', async ({ page }) => {
  await expect((await show(page, frame([]))).getByTestId('no-data')).toHaveText('No data');
});

test('a frame without fields is an error', async ({ page, consoleErrors }) => {
  const heatmap = await show(page, { schema: { refId: 'A', meta: META, fields: [] }, data: { values: [] } });
  await expect(heatmap).toContainText('frame without fields');
  expect(consoleErrors.splice(0)).toContainEqual(expect.stringContaining('frame without fields'));
});
