// "vLLM serve details": everything else that vLLM reports about a serve.
import { collector, totals } from './collector';
import { caching, hardware, offload, transfers } from './features';
import { SERVE_ANNOTATIONS } from './findings';
import { dashboard } from './layout';
import { nodes } from './nodes';
import { replicas } from './replicas';
import { latency, OBJECTIVES, sizes } from './requestDetails';
import { settings } from './settings';
import { SERVE_SELECTION, SERVE_VARIABLES } from './variables';

export const details = dashboard('details', {
  description: 'A vLLM serve by replica, with its latency, request sizes, caches, transfers and collector health.',
  from: 'now-1h',
  variables: [...SERVE_VARIABLES, ...OBJECTIVES],
  selection: SERVE_SELECTION,
  annotations: SERVE_ANNOTATIONS.map((annotation) => ({ ...annotation, enable: false })),
  sections: [replicas, latency, sizes, caching, collector, settings, transfers, offload, hardware, totals, nodes],
});
