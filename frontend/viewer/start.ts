// Loads the built plugin as Grafana would, and shows the page that the address names.
import { createElement } from 'react';
import { createRoot } from 'react-dom/client';
import { messageOf } from '../src/resources';
import { App, type Page } from './App';
import { registerPanels } from './panels/register';
import { loadPlugin, type Plugin } from './plugin';
import { installServices } from './services';
import { findSpan } from './span';

export async function start(pagesOf: (plugin: Plugin) => Promise<Page[]>): Promise<void> {
  const root = document.getElementById('root') ?? document.body;
  try {
    const found = findSpan();
    const plugin = await loadPlugin();
    await installServices(plugin);
    registerPanels();
    createRoot(root).render(createElement(App, { pages: await pagesOf(plugin), ...(await found) }));
  } catch (error) {
    root.textContent = `The viewer could not start: ${messageOf(error)}`;
    throw error;
  }
}
