// Renders a component again when the page's address changes.
import { locationService } from '@grafana/runtime';
import { useSyncExternalStore } from 'react';

function subscribe(onChange: () => void): () => void {
  return locationService.getHistory().listen(onChange);
}

export function useLocation(): string {
  return useSyncExternalStore(subscribe, () => location.href);
}
