// Saves pictures of pages of a running viewer, and prints what went wrong on them.
import { parseArgs } from 'node:util';
import { chromium } from '@playwright/test';
import { launchOptions } from './chromium';
import { expandRows, panelsSettled } from './settling';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    expand: { type: 'boolean', default: false },
    width: { type: 'string', default: '1600' },
    height: { type: 'string' },
  },
});
if (positionals.length === 0 || positionals.length % 2 !== 0) {
  console.error('usage: npm run screenshot -- [--expand] [--width PIXELS] [--height PIXELS] URL FILE [URL FILE]...');
  process.exit(2);
}

const width = Number(values.width);
const browser = await chromium.launch(launchOptions);
try {
  const page = await browser.newPage({ viewport: { width, height: 900 } });
  page.on('console', (message) => message.type() === 'error' && console.error(message.text(), message.location().url));
  page.on('pageerror', (error) => console.error(error));
  for (let index = 0; index < positionals.length; index += 2) {
    const [url = '', path] = positionals.slice(index);
    await page.goto(url);
    await panelsSettled(page);
    if (values.expand) {
      await expandRows(page);
    }
    // Growing the window, unlike a full-page capture, doesn't make the charts redraw during the picture.
    const height = Number(values.height ?? (await page.evaluate(() => document.getElementById('root')?.scrollHeight)));
    await page.setViewportSize({ width, height });
    await panelsSettled(page);
    await page.screenshot({ path });
  }
} finally {
  await browser.close();
}
