// Turns a query of Grafana's Prometheus data source into one of ours, when the user switches the data source.
import type { DataQuery } from '@grafana/schema';
import type { SavedQuery } from '../query';

interface PrometheusQuery extends DataQuery {
  expr?: string;
  instant?: boolean;
  range?: boolean;
  legendFormat?: string;
  format?: string;
  interval?: string;
}

export function fromPrometheus(query: PrometheusQuery): SavedQuery {
  const { refId, hide, expr, instant, range, legendFormat, format, interval } = query;
  return {
    refId,
    hide,
    queryType: 'promql',
    expr,
    // Explore asks for both types at once, and then its chart shows the range.
    instant: Boolean(instant && !range),
    legend: legendFormat && legendFormat !== '__auto' ? legendFormat : undefined,
    resultFormat: format === 'table' || format === 'heatmap' ? format : undefined,
    minStep: interval || undefined,
  };
}
