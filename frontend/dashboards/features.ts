// The sections of "vLLM serve details" for what only some serves use: caches, speculation, KV transfers, estimates.
import { distributionChart } from './distributions';
import { line, type Section } from './layout';
import { COARSE, colour, named, noSamples, PER_SECOND, SHARE, timeseries } from './panels';
import { ENGINE, increase, mean, metric, peak, rate, ratio, sameKeys, sqlSeries, whicheverExist } from './queries';
import { ENGINE_LEGEND } from './replicas';

const BYTES_PER_SECOND = 'Bps';

const prefixCache = timeseries({
  title: 'Prefix-cache hit rate',
  description:
    'Tokens found over tokens looked up: `prefix_cache_hits_total` over `prefix_cache_queries_total` on the GPU, and ' +
    'the `external_` pair for a KV connector. "Overall" is the hits of both over the look-ups on the GPU.',
  queries: [
    sqlSeries({
      with: {
        hits: increase('prefix_cache_hits_total'),
        lookups: increase('prefix_cache_queries_total'),
        external_hits: increase('external_prefix_cache_hits_total'),
        external_lookups: increase('external_prefix_cache_queries_total'),
      },
      legend: '{{cache}}',
      // Ray exports no hits before the first, so those of a step may be missing. If all are, they aren't forwarded.
      rawSql: `
SELECT l.time, 'GPU' AS cache, COALESCE(h.value, 0) / l.value AS hit_rate
FROM lookups l LEFT JOIN hits h ON h.time = l.time
WHERE l.value > 0 AND (SELECT COUNT(*) FROM hits) > 0
UNION ALL
SELECT l.time, 'external' AS cache, COALESCE(e.value, 0) / l.value AS hit_rate
FROM external_lookups l LEFT JOIN external_hits e ON e.time = l.time
WHERE l.value > 0 AND (SELECT COUNT(*) FROM external_hits) > 0
UNION ALL
SELECT l.time, 'overall' AS cache, (COALESCE(h.value, 0) + e.value) / l.value AS hit_rate
FROM lookups l JOIN external_hits e ON e.time = l.time LEFT JOIN hits h ON h.time = l.time
WHERE l.value > 0 AND (SELECT COUNT(*) FROM hits) > 0
  AND l.time IN (SELECT time FROM external_lookups WHERE value > 0)`,
    }),
  ],
  unit: SHARE,
  empty: noSamples('prefix_cache_hits_total and prefix_cache_queries_total'),
  steps: COARSE,
});

const ACCEPTED = 'spec_decode_num_accepted_tokens_total';
const NO_SPECULATION = noSamples('spec_decode_num_*');

export const caching: Section = {
  title: 'Prefix cache and speculative decoding',
  lines: [
    line(
      7,
      prefixCache,
      timeseries({
        title: 'Draft acceptance rate',
        description: `The increase of \`${ACCEPTED}\` over that of \`spec_decode_num_draft_tokens_total\`.`,
        queries: [ratio('accepted', ACCEPTED, 'spec_decode_num_draft_tokens_total')],
        unit: SHARE,
        empty: NO_SPECULATION,
        steps: COARSE,
      }),
      timeseries({
        title: 'Mean acceptance length',
        description:
          `Tokens gained per draft: the increase of \`${ACCEPTED}\` over that of ` +
          '`spec_decode_num_drafts_total`, plus the one token that the model adds itself.',
        queries: [ratio('tokens per draft', ACCEPTED, 'spec_decode_num_drafts_total', 1)],
        empty: NO_SPECULATION,
        steps: COARSE,
      }),
    ),
  ],
};

const NIXL = { empty: noSamples('nixl_*'), steps: COARSE };

export const transfers: Section = {
  title: 'KV-connector transfers',
  collapsed: true,
  lines: [
    line(
      7,
      timeseries({
        title: 'Mean transfer time',
        description:
          'Sum over count of `nixl_xfer_time_seconds`, and of `nixl_post_time_seconds`, the time to post one.',
        queries: [whicheverExist({ transfer: mean('nixl_xfer_time_seconds'), post: mean('nixl_post_time_seconds') })],
        unit: 's',
        ...NIXL,
      }),
      timeseries({
        title: 'Transfer throughput',
        description: 'The rate of `nixl_bytes_transferred_sum`.',
        queries: [metric({ ...rate('nixl_bytes_transferred_sum'), legend: 'transferred' })],
        unit: BYTES_PER_SECOND,
        ...NIXL,
      }),
      timeseries({
        title: 'Transfer bandwidth',
        description: 'The increase of `nixl_bytes_transferred_sum` over that of `nixl_xfer_time_seconds_sum`.',
        queries: [ratio('while transferring', 'nixl_bytes_transferred_sum', 'nixl_xfer_time_seconds_sum')],
        unit: BYTES_PER_SECOND,
        ...NIXL,
      }),
    ),
    line(
      7,
      timeseries({
        title: 'Transfers',
        description: 'The rate of `nixl_xfer_time_seconds_count`.',
        queries: [metric({ ...rate('nixl_xfer_time_seconds_count'), legend: 'transfers' })],
        unit: PER_SECOND,
        ...NIXL,
      }),
      timeseries({
        title: 'Transfer failures',
        description:
          'The rates of `nixl_num_failed_transfers_total`, `nixl_num_failed_notifications_total` and ' +
          '`nixl_num_kv_expired_reqs_total`, requests whose KV blocks expired before they were read.',
        queries: [
          whicheverExist({
            failed_transfers: rate('nixl_num_failed_transfers_total'),
            failed_notifications: rate('nixl_num_failed_notifications_total'),
            expired_requests: rate('nixl_num_kv_expired_reqs_total'),
          }),
        ],
        unit: PER_SECOND,
        ...NIXL,
        style: { axisSoftMax: 0.1 },
      }),
    ),
  ],
};

const OFFLOAD = {
  empty: noSamples('kv_offload_*'),
  steps: COARSE,
  overrides: [named('stores', colour('blue')), named('loads', colour('green')), named('total', colour('orange'))],
};

export const offload: Section = {
  title: 'KV offloading',
  collapsed: true,
  lines: [
    line(
      7,
      timeseries({
        title: 'Offload throughput',
        description: 'The rates of `kv_offload_store_bytes_total`, GPU to CPU, and `kv_offload_load_bytes_total`.',
        queries: [
          whicheverExist({ stores: rate('kv_offload_store_bytes_total'), loads: rate('kv_offload_load_bytes_total') }),
        ],
        unit: BYTES_PER_SECOND,
        ...OFFLOAD,
      }),
      timeseries({
        title: 'Offload bandwidth',
        description:
          'Bytes per second spent copying: `kv_offload_store_bytes_total` over `kv_offload_store_time_total`, and ' +
          'the same for loads.',
        queries: [
          ratio('stores', 'kv_offload_store_bytes_total', 'kv_offload_store_time_total'),
          ratio('loads', 'kv_offload_load_bytes_total', 'kv_offload_load_time_total'),
        ],
        unit: BYTES_PER_SECOND,
        ...OFFLOAD,
      }),
      timeseries({
        title: 'Offload operations',
        description: 'The rates of `kv_offload_store_size_count` and `kv_offload_load_size_count`.',
        queries: [
          whicheverExist({ stores: rate('kv_offload_store_size_count'), loads: rate('kv_offload_load_size_count') }),
        ],
        unit: PER_SECOND,
        ...OFFLOAD,
      }),
    ),
    line(
      7,
      timeseries({
        title: 'CPU cache pinned by transfers',
        description:
          "Any replica's highest `kv_offload_cpu_cache_usage_perc` in each step, and its `write` and `read` parts.",
        queries: [
          whicheverExist({
            total: peak('kv_offload_cpu_cache_usage_perc'),
            stores: peak('kv_offload_cpu_cache_write_usage_perc'),
            loads: peak('kv_offload_cpu_cache_read_usage_perc'),
          }),
        ],
        unit: SHARE,
        ...OFFLOAD,
      }),
      distributionChart({
        title: 'Offload look-up delay',
        histogram: 'kv_offload_lookup_sync_delay_seconds',
        meaning: 'The time to look a prefix up in the offloaded cache.',
      }),
    ),
  ],
};

const ESTIMATES = { empty: noSamples('estimated_*_per_gpu_total'), steps: COARSE, style: { lineWidth: 1 } };

export const hardware: Section = {
  title: 'Estimated GPU work',
  collapsed: true,
  lines: [
    line(
      7,
      timeseries({
        title: 'Estimated FLOPs per GPU',
        description: "The rate of `estimated_flops_per_gpu_total`, per engine. vLLM derives it from the model's shape.",
        queries: [metric({ ...rate('estimated_flops_per_gpu_total'), groupBy: ENGINE, legend: ENGINE_LEGEND })],
        unit: 'flops',
        ...ESTIMATES,
      }),
      timeseries({
        title: 'Estimated memory bandwidth per GPU',
        description:
          'The rates of `estimated_read_bytes_per_gpu_total` and `estimated_write_bytes_per_gpu_total`, added, ' +
          'per engine.',
        queries: [
          sqlSeries({
            with: {
              reads: { ...rate('estimated_read_bytes_per_gpu_total'), groupBy: ENGINE },
              writes: { ...rate('estimated_write_bytes_per_gpu_total'), groupBy: ENGINE },
            },
            legend: ENGINE_LEGEND,
            rawSql: `
SELECT r.time, r.job_id, r.replica, r.value + w.value AS bytes_per_second
FROM reads r JOIN writes w ON ${sameKeys('w', 'r', ['time', ...ENGINE])}`,
          }),
        ],
        unit: BYTES_PER_SECOND,
        ...ESTIMATES,
      }),
    ),
  ],
};
