// The files of dashboards/, with the text that each should have.
import { compare } from './compare';
import { details } from './details';
import { fleet } from './fleet';
import { requests } from './requests';
import { serve } from './serve';

export const DIRECTORY = new URL('../../dashboards/', import.meta.url);

export const FILES = Object.entries({ serve, fleet, details, compare, requests }).map(([page, dashboard]) => ({
  name: `${page}.json`,
  text: `${JSON.stringify(dashboard, null, 2)}\n`,
}));
