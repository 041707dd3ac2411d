// The plugin's own metrics, and each query's statistics in the inspector.

package host

import (
	"bytes"
	"testing"

	"github.com/grafana/grafana-plugin-sdk-go/genproto/pluginv2"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

func TestMetricsAddUpTheInspectorsStatistics(t *testing.T) {
	plugin := launch(t, Options{})
	var runs []map[string]float64
	for range 2 {
		stats := map[string]float64{}
		for _, stat := range framesOf(t, plugin, lastHour(Query{"queryType": "metric", "metric": firstToken}))[0].Meta.Stats {
			stats[stat.DisplayName] = stat.Value
		}
		runs = append(runs, stats)
	}
	cold, warm := runs[0], runs[1]
	if cold["Bytes read"] == 0 || cold["Cache misses"] == 0 || cold["Segments in range"] == 0 || cold["Time in the backend"] == 0 {
		t.Errorf("the first run has %v", cold)
	}
	lookups := cold["Cache hits"] + cold["Cache misses"]
	if warm["Bytes read"] != 0 || warm["Cache misses"] != 0 || warm["Cache hits"] != lookups {
		t.Errorf("the second run has %v after %v", warm, cold)
	}
	ask(t, plugin, lastHour(sqlTable("SELEC")))

	collected, err := plugin.diagnostics.CollectMetrics(t.Context(), &pluginv2.CollectMetricsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	// Grafana serves the text as it is, as Prometheus's classic format.
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(collected.Metrics.Prometheus))
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for name, family := range families {
		for _, metric := range family.Metric {
			key := name
			for _, label := range metric.Label {
				key += " " + label.GetValue()
			}
			got[key] = metric.GetCounter().GetValue() + float64(metric.GetHistogram().GetSampleCount())
		}
	}
	for key, want := range map[string]float64{
		"finelog_queries_total ok":       2,
		"finelog_queries_total invalid":  1,
		"finelog_query_duration_seconds": 3,
		"finelog_read_bytes_total":       cold["Bytes read"],
		"finelog_cache_hits_total":       cold["Cache hits"] + warm["Cache hits"],
		"finelog_cache_misses_total":     cold["Cache misses"],
	} {
		if got[key] != want {
			t.Errorf("%s is %v, want %v", key, got[key], want)
		}
	}
}
