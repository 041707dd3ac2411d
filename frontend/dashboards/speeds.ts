// The prefill and decode speed charts, each from the best source that the selected engines offer.
import {
  BRIDGE_SCRAPES,
  COARSE,
  DASHED,
  DISTRIBUTION_COLOURS,
  matching,
  noObservations,
  timeseries,
  TOKENS_PER_SECOND,
} from './panels';
import { chart } from './queries';

export const prefillSpeed = timeseries({
  title: 'prefill_generate_speed_latency',
  description:
    'Prompt tokens per second of prefill. The average is total tokens over total time. Each engine uses the best ' +
    'source that it has at the time, and each source has its own lines:\n\n' +
    "- **per request**: each request's prompt tokens over its prefill time, where single requests cover the " +
    'selection. A client knows only the time to the first token, with queueing.\n' +
    "- **steps**: each step's prefill tokens over its elapsed time, which includes any decoding in that step.\n" +
    "- **prefill time**: each scrape's prompt tokens over `request_prefill_time_seconds`.\n" +
    "- **first-token time**: each scrape's prompt tokens over `time_to_first_token_seconds`, which includes " +
    'queueing.\n\nAll but steps count cached tokens. The percentiles of the last two are of per-scrape means.',
  queries: [chart('prefill_speed')],
  unit: TOKENS_PER_SECOND,
  empty: noObservations('time_to_first_token_seconds'),
  steps: 30,
  style: BRIDGE_SCRAPES,
  overrides: [...DISTRIBUTION_COLOURS, matching(/with queueing/, DASHED)],
});

const PER_REQUEST = 'request_time_per_output_token_seconds';
const PER_TOKEN = 'inter_token_latency_seconds';

export const decodeSpeed = timeseries({
  title: 'decode_generate_speed_latency',
  description:
    'Tokens per second that one request receives, exact where single requests cover the selection. Otherwise ' +
    'speed quantile q is 1 / quantile 1−q of the time per token, so ' +
    'p99 is the fastest line; the average is 1 / the mean time. "Per request" comes from ' +
    `\`${PER_REQUEST}\`. If a selected engine lacks that, all use \`${PER_TOKEN}\`, marked "per token".\n\n` +
    'In the first bucket only a bound is known, and it is drawn dashed as "at least". In the last it is "at most".',
  queries: [chart('decode_speed')],
  unit: TOKENS_PER_SECOND,
  empty: noObservations(PER_TOKEN),
  steps: COARSE,
  overrides: [...DISTRIBUTION_COLOURS, matching(/ at (least|most) /, DASHED)],
});
