// Stands in for the part of Grafana's server that keeps a data source's settings, which `serve` has no route for.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Page } from '@playwright/test';
import { ROOT } from './store';

interface Stored {
  jsonData: Record<string, unknown>;
  secrets: Record<string, string>;
}

/** Launches the real binary as Grafana does, and asks it to check `settings`. */
async function checkHealth(settings: Stored): Promise<{ status: string; message: string }> {
  const run = promisify(execFile)('go', ['run', './health'], { cwd: join(ROOT, 'tests/host') });
  run.child.stdin?.end(JSON.stringify(settings));
  return JSON.parse((await run).stdout);
}

/** Answers the page's calls for its settings, which start as `jsonData`. What it returns follows each save. */
export async function keepSettings(page: Page, jsonData: Stored['jsonData']): Promise<Stored> {
  const stored: Stored = { jsonData, secrets: {} };
  await page.route('**/api/datasources/uid/finelog', (route) => {
    if (route.request().method() === 'PUT') {
      // A save keeps the secrets that it doesn't mention, and removes those that it empties.
      const saved = route.request().postDataJSON();
      const secrets = Object.entries<string>({ ...stored.secrets, ...saved.secureJsonData });
      stored.jsonData = saved.jsonData;
      stored.secrets = Object.fromEntries(secrets.filter(([, secret]) => secret !== ''));
    }
    const secureJsonFields = Object.fromEntries(Object.keys(stored.secrets).map((name) => [name, true]));
    return route.fulfill({ json: { jsonData: stored.jsonData, secureJsonFields } });
  });
  await page.route('**/api/datasources/uid/finelog/health', async (route) => {
    const json = await checkHealth(stored);
    await route.fulfill({ status: json.status === 'OK' ? 200 : 400, json });
  });
  return stored;
}
