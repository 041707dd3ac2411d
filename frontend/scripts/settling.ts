// Waits for the viewer's panels, for the browser tests and the screenshot command.
import type { Page } from '@playwright/test';

/** Resolves when no request has been in flight, and no panel loading, for half a second. */
export async function panelsSettled(page: Page): Promise<void> {
  await page.locator('main *').first().waitFor();
  for (let quiet = 0; quiet < 5;) {
    await page.waitForTimeout(100);
    const busy = await page.evaluate(
      () =>
        Number(document.body.dataset.requests ?? 0) > 0 ||
        document.querySelector('[aria-label="Panel loading bar"]') !== null,
    );
    quiet = busy ? 0 : quiet + 1;
  }
}

export async function expandRows(page: Page): Promise<void> {
  const collapsed = page.getByRole('button', { name: /^Expand row/ });
  while ((await collapsed.count()) > 0) {
    await collapsed.last().click();
  }
  await page.mouse.move(0, 0);
  await panelsSettled(page);
}
