// The engine's settings, for one selection or beside a baseline's.
import { line, type Section } from './layout';
import { type Draft, table } from './panels';
import { chart } from './queries';

export function settingsTable(baseline?: string): Draft {
  return table(
    {
      title: 'Engine settings',
      description:
        "From `--setting`, else from the log's first lines, else from `cache_config_info` and `lora_requests_info`. " +
        'A setting that differs between replicas, or changed in the time range, lists each value.',
      queries: [{ ...chart('settings'), baseline }],
      empty: "No settings in this range. They come from the log's first lines, or from --setting",
    },
    { minWidth: 190 },
  );
}

export const settings: Section = { title: 'Settings', collapsed: true, lines: [line(9, settingsTable())] };
