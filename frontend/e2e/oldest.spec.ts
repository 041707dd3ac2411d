// The built editors also run on the oldest Grafana that plugin.json allows, whose components differ.
import { join } from 'node:path';
import { build } from 'esbuild';
import { addFilter, choose, combobox, enter, expect, test } from './viewer';
import { ROOT } from './store';

const OLDEST = join(ROOT, 'frontend/oldest');
const SHARED = ['react', 'rxjs', '@emotion/css', '@grafana/data', '@grafana/runtime', '@grafana/ui'];

test("the editors work on Grafana 11.6's packages", async ({ page }) => {
  const { outputFiles } = await build({
    absWorkingDir: OLDEST,
    entryPoints: ['page.tsx'],
    // An alias is looked up from the working directory, so the viewer's files get the old packages too.
    alias: { ...Object.fromEntries(SHARED.map((name) => [name, name])), 'react-use/lib': 'react-use/esm' },
    tsconfigRaw: {},
    bundle: true,
    format: 'esm',
    write: false,
    loader: { '.css': 'empty', '.ttf': 'empty' },
    define: { 'process.env.NODE_ENV': '"production"', global: 'globalThis' },
    logLevel: 'error',
  });
  await page.route('**/js/main-*.js', (route) =>
    route.fulfill({ contentType: 'text/javascript', body: outputFiles[0].text }),
  );
  await page.route('**/public/img/icons/**', (route) =>
    route.continue({ url: route.request().url().replace('/img/', '/build/img/') }),
  );
  await page.route('**/public/lib/monaco/**', (route) =>
    route.fulfill({ path: join(OLDEST, 'node_modules/monaco-editor', route.request().url().split('/lib/monaco/')[1]) }),
  );
  await page.goto('/explore');

  const editor = page.getByRole('region', { name: 'Query', exact: true });
  const saved = async () => JSON.parse((await editor.getAttribute('data-query'))!);
  await choose(editor.getByRole('combobox', { name: 'Metric' }), 'time_to_first_token_seconds');
  await addFilter(editor, 'job_id', '/demo/chat');
  // This release doesn't tie a multi-value box to its label.
  await editor.getByPlaceholder('All as one series').click();
  await page.getByRole('option', { name: 'replica', exact: true }).click();
  await page.keyboard.press('Escape');
  await expect.poll(saved).toEqual({
    refId: 'A',
    queryType: 'metric',
    metric: 'time_to_first_token_seconds',
    function: 'quantile',
    quantiles: [0.5, 0.9, 0.99],
    filters: [{ key: 'job_id', operator: '=', value: '/demo/chat' }],
    groupBy: ['replica'],
  });

  await combobox(editor, 'Function').focus();
  await enter(page, 'heat');
  await combobox(editor, 'Operator').focus();
  await enter(page, '=|');
  await expect.poll(saved).toMatchObject({ function: 'heatmap', filters: [{ operator: '=|' }] });
  // This release's multi-value box takes each key only after a redraw, and empties itself as its list opens.
  const values = editor.getByRole('group', { name: 'Label filters' }).getByRole('combobox').last();
  await values.click();
  await expect(page.getByRole('option', { name: '/demo/ray' })).toBeVisible();
  await values.fill('/demo/ray');
  await page.keyboard.press('Enter');
  await expect.poll(saved).toMatchObject({ filters: [{ values: ['/demo/chat', '/demo/ray'] }] });

  await editor.getByRole('button', { name: 'Edit as SQL' }).click();
  await expect(editor.locator('.view-lines')).toContainText('SELECT');
  await expect(page.getByRole('combobox', { name: 'Values of' })).toBeVisible();
  await expect(page.getByRole('radio', { name: 'Restarts' })).toBeChecked();
  await expect(page.getByLabel('Secret access key')).toBeVisible();
});
