// The fixtures of the browser tests: `serve` on a fresh store, and a page whose console must stay clean.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test as base, expect, type Locator, type Page } from '@playwright/test';
import { serve } from './serve';
import { ROOT, writeStore } from './store';

export { expect };

export const test = base.extend<{ consoleErrors: string[] }, { viewer: { url: string; store: string } }>({
  viewer: [
    // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
    async ({}, provide) => {
      const folder = mkdtempSync(join(tmpdir(), 'finelog-e2e-'));
      try {
        const store = writeStore(folder);
        const { url, stop } = await serve(store);
        await provide({ url, store });
        await stop();
      } finally {
        rmSync(folder, { recursive: true, force: true });
      }
    },
    { scope: 'worker', timeout: 900_000 },
  ],
  baseURL: ({ viewer }, provide) => provide(viewer.url),
  consoleErrors: [
    async ({ page }, provide) => {
      const errors: string[] = [];
      page.on(
        'console',
        (message) => message.type() === 'error' && errors.push(`${message.text()} ${message.location().url}`),
      );
      page.on('pageerror', (error) => errors.push(String(error.stack ?? error)));
      await provide(errors);
      expect(errors, 'errors in the browser console').toEqual([]);
    },
    { auto: true },
  ],
});

export function panel(page: Page, title: string): Locator {
  return page.getByTestId(`data-testid Panel header ${title}`);
}

export function legend(page: Page, title = 'Result'): Locator {
  return panel(page, title).getByTestId(/VizLegend series/);
}

export function cells(page: Page, title = 'Result'): Locator {
  return panel(page, title).getByRole('gridcell');
}

/** Opens one of the pages in pages/, which hold the editors that the viewer has no place for. */
export async function openEditor(
  page: Page,
  editor: 'variable' | 'annotation' | 'settings',
  search: Record<string, string> = {},
) {
  const built = join(ROOT, 'build/editor-pages');
  await page.route('**/editor-pages/**', (route) =>
    route.fulfill({ path: join(built, route.request().url().split('/editor-pages/')[1]) }),
  );
  await page.route(
    ({ pathname }) => pathname === `/${editor}`,
    (route) => route.fulfill({ path: join(built, 'index.html') }),
  );
  return page.goto(`/${editor}?${new URLSearchParams(search)}`);
}

/** Opens one of the editors on a query as a dashboard could have saved it, or else on a new one. */
export function openSaved(page: Page, editor: 'explore' | 'variable' | 'annotation', query?: object | string) {
  const search: Record<string, string> = query === undefined ? {} : { query: JSON.stringify(query) };
  return editor === 'explore' ? page.goto(`/explore?${new URLSearchParams(search)}`) : openEditor(page, editor, search);
}

export function explore(page: Page, query: object) {
  return openSaved(page, 'explore', query);
}

/** Picks the option that starts with `text` from one of Grafana's comboboxes. */
export async function choose(combobox: Locator, text: string): Promise<void> {
  await combobox.click();
  await combobox.fill(text);
  await combobox
    .page()
    .getByRole('option')
    .filter({ has: combobox.page().getByText(text, { exact: true }) })
    .filter({ hasNotText: 'Use custom value' })
    .click();
}

export async function addFilter(scope: Page | Locator, label: string, value: string): Promise<void> {
  await scope.getByRole('button', { name: 'Add filter' }).first().click();
  await choose(scope.getByRole('combobox', { name: 'Label', exact: true }).last(), label);
  await choose(scope.getByRole('combobox', { name: 'Value', exact: true }).last(), value);
}

/** Replaces the text of the SQL editor. Pasting, unlike typing, adds no closing brackets or quotes. */
export async function writeSql(page: Page, sql: string): Promise<void> {
  await page.locator('.monaco-editor .view-lines').click();
  await page.keyboard.press('ControlOrMeta+a');
  await page.locator('.monaco-editor textarea').evaluate((input, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData('text/plain', text);
    input.dispatchEvent(new ClipboardEvent('paste', { clipboardData, bubbles: true, cancelable: true }));
  }, sql);
}

export async function runSql(page: Page, sql: string): Promise<void> {
  await writeSql(page, sql);
  await page.keyboard.press('ControlOrMeta+Enter');
}

/** Does `action`, and returns the editor's query that it sent and the frames that came back. */
export async function sent(page: Page, action: () => Promise<unknown>): Promise<{ query: any; frames: any[] }> {
  const answered = page.waitForResponse(
    (response) =>
      response.url().includes('/api/ds/query') && response.request().postDataJSON().queries[0].refId === 'A',
  );
  await action();
  const response = await answered;
  const { frames, error } = (await response.json()).results.A;
  expect(error).toBeUndefined();
  return { query: response.request().postDataJSON().queries[0], frames };
}

/** How many pixels of a panel's chart are coloured. Axes and grid lines are grey. */
export function colouredPixels(chart: Locator): Promise<number> {
  return chart.locator('canvas').evaluate((canvas: HTMLCanvasElement) => {
    const { data } = canvas.getContext('2d')!.getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) {
      const channels = data.subarray(at, at + 3);
      count += Number(data[at + 3] > 128 && Math.max(...channels) - Math.min(...channels) > 50);
    }
    return count;
  });
}

export function combobox(scope: Page | Locator, name: string): Locator {
  return scope.getByRole('combobox', { name, exact: true });
}

/** Presses Tab, or Shift+Tab, until `control` has the focus. It fails if the keyboard can't get there. */
export async function tabTo(control: Locator, key: 'Tab' | 'Shift+Tab' = 'Tab'): Promise<void> {
  for (let presses = 0; presses < 80; presses += 1) {
    if (await control.evaluate((element) => element === document.activeElement)) {
      return;
    }
    // In the SQL box, Tab indents unless Escape comes first.
    if (await control.page().evaluate(() => document.activeElement?.closest('.monaco-editor') != null)) {
      await control.page().keyboard.press('Escape');
    }
    await control.page().keyboard.press(key);
  }
  throw new Error(`${key} never reaches ${control}`);
}

/** Types over what the focused box holds, and presses Enter without waiting for its list. */
export async function enter(page: Page, text: string): Promise<void> {
  await page.keyboard.press('ControlOrMeta+a');
  await page.keyboard.type(text);
  await page.keyboard.press('Enter');
}

/** The query as the editor last saved it, which its page keeps in the address. */
export function savedQuery(page: Page): any {
  return JSON.parse(new URL(page.url()).searchParams.get('query') ?? 'null');
}

export function expectSaved(page: Page, fields: Record<string, unknown>): Promise<void> {
  return expect.poll(() => savedQuery(page)).toMatchObject(fields);
}
