// The viewer that `serve` shows: the plugin's dashboards, and Explore.
import { dashboardPages } from './dashboard';
import { explorePage } from './explore';
import { start } from './start';

await start(async (plugin) => [...(await dashboardPages(plugin.meta)), explorePage]);
