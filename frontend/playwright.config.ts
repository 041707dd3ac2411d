// The browser tests: Chromium, the built module.js and the real binary, through the viewer.
import { defineConfig } from '@playwright/test';
import { launchOptions } from './scripts/chromium';

export default defineConfig({
  testDir: 'e2e',
  // The tests share one store, and `make e2e` runs pytest beside them.
  workers: 1,
  forbidOnly: true,
  // Generous, because no test here measures speed and a busy machine must not fail one.
  timeout: 600_000,
  expect: { timeout: 120_000 },
  reporter: 'list',
  use: {
    launchOptions,
    viewport: { width: 1400, height: 1000 },
    actionTimeout: 120_000,
    screenshot: 'only-on-failure',
  },
});
