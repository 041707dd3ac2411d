// The section of "vLLM serve details" on the machines that the serve ran on.
import { line, type Section } from './layout';
import { COARSE, type Draft, noSamples, SHARE, timeseries } from './panels';
import { metric } from './queries';

const TABLE = 'telemetry_v1.node_agent';

function ofNodes(title: string, name: string, unit: string): Draft {
  const isOfGpu = name.startsWith('gpu_');
  const query = metric({
    metric: name,
    function: 'avg',
    aggregation: 'avg',
    groupBy: ['cluster', 'node_name', ...(isOfGpu ? ['gpu_index'] : [])],
    legend: isOfGpu ? '{{node_name}} GPU {{gpu_index}}' : '{{node_name}}',
  });
  return timeseries({
    title,
    description:
      `Each step's mean of \`${name}\`, on the nodes that the serve ran on and while it did. It is the whole ` +
      "node's: other tasks may share it, and nothing records which of its GPUs the serve holds.",
    queries: [{ ...query, table: TABLE }],
    unit,
    empty: noSamples(name),
    steps: COARSE,
    style: { lineWidth: 1 },
  });
}

export const nodes: Section = {
  title: 'GPUs and hosts (whole nodes)',
  collapsed: true,
  lines: [
    line(
      7,
      ofNodes('GPU utilisation', 'gpu_utilization_percent', 'percent'),
      ofNodes('GPU multiprocessors active', 'gpu_sm_active_ratio', SHARE),
      ofNodes('GPU memory', 'gpu_memory_used_bytes', 'bytes'),
    ),
    line(
      7,
      ofNodes('GPU power', 'gpu_power_watts', 'watt'),
      ofNodes('Host CPU', 'node_cpu_utilization_percent', 'percent'),
      ofNodes('Host memory', 'node_memory_used_bytes', 'bytes'),
    ),
  ],
};
