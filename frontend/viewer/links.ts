// Makes the addresses that lead from one of the viewer's pages to another.
import { ALL } from '../src/query';

/** `url` with the page's theme and, if asked, its variables and its time range. */
export function linkTo(url: string, { includeVars = true, keepTime = true } = {}): string {
  const target = new URL(url, location.href);
  for (const [name, value] of new URLSearchParams(location.search)) {
    // A variable that offers All starts with it, and one that doesn't must make its own choice.
    const isVariable = name.startsWith('var-') && value !== ALL;
    const isTime = ['from', 'to', 'timezone'].includes(name);
    if (name === 'theme' || (isVariable && includeVars) || (isTime && keepTime)) {
      target.searchParams.append(name, value);
    }
  }
  return target.href;
}
