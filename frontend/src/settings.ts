// The data source's settings, as Grafana stores them.
import type { DataSourceJsonData } from '@grafana/data';
import type { SavedLimits, SavedSecrets, SavedSettings } from './saved.generated';

export { DEFAULT_LIMITS } from './saved.generated';

export type Limit = keyof SavedLimits;
export type Secrets = SavedSecrets;

/** Any field can also be null or blank, which means the same as leaving it out. */
export type Settings = DataSourceJsonData & SavedSettings & SavedLimits;

export type TextSetting = Exclude<keyof SavedSettings, 'workers'>;

/** Provisioning from an environment variable gives one text with commas in place of a list. */
export function workerAddresses({ workers }: Settings): string[] {
  return [workers ?? []]
    .flat()
    .flatMap((text) => String(text).split(','))
    .map((address) => address.trim())
    .filter((address) => address !== '');
}

/** A limit as its field shows it, which is empty for the default. Provisioning can save the number as text. */
export function limitText(settings: Settings, limit: Limit): string {
  return String(settings[limit] ?? '').trim();
}

const MAX_LIMIT = 2 ** 32 - 1;

/** Says what is wrong with a limit's text, if anything. */
export function limitProblem(text: string): string | undefined {
  const isValid = text === '' || (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_LIMIT);
  return isValid ? undefined : `Enter a whole number from 1 to ${MAX_LIMIT}, in digits only`;
}

/** Text that is no limit is saved as it is, so that Save & test refuses it and no other number takes its place. */
export function toLimit(text: string): number | string | undefined {
  if (text === '') {
    return undefined;
  }
  return limitProblem(text) === undefined ? Number(text) : text;
}

export type SourceKind = 'directory' | 's3' | 'gcs' | 'server';

export function sourceKind(source = ''): SourceKind {
  const scheme = /^\s*(\w+):\/\//.exec(source)?.[1]?.toLowerCase();
  switch (scheme) {
    case 's3':
      return 's3';
    case 'gs':
      return 'gcs';
    case 'http':
    case 'https':
      return 'server';
    default:
      return 'directory';
  }
}
