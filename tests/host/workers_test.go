// Which queries the plugin sends to workers.

package host

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
)

// The only worker is down, so a query that fails in its name was meant for it, and one that succeeds was not.
func TestOnlyLargeQueriesGoToWorkers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	worker := listener.Addr().String()
	listener.Close()
	settings := func(source string, memoryMiB int) Settings {
		return Settings{
			UID:      fmt.Sprint(filepath.Base(source), memoryMiB),
			JSONData: map[string]any{"source": source, "workers": []string{worker}, "memoryMiB": memoryMiB},
			Secrets:  map[string]string{"workerToken": "token"},
		}
	}
	plugin := launch(t, Options{})

	health, err := plugin.Health(t.Context(), settings(demoStore, 1024))
	if err != nil || health.Status != backend.HealthStatusError || !strings.Contains(health.Message, worker) {
		t.Errorf("the health check does not name the worker: %v, %v", health, err)
	}

	// This segment has over 160,000 rows, so the copies have over 100 million.
	segments, _ := filepath.Glob(filepath.Join(demoStore, "*", "seg_L1_*.parquet"))
	large := t.TempDir()
	for copy := range 625 {
		if err := os.Link(segments[len(segments)-1], filepath.Join(large, fmt.Sprintf("%d.parquet", copy))); err != nil {
			t.Fatal(err)
		}
	}
	scan := sqlTable("SELECT SUM(value) FROM telemetry_v1")
	metric := Query{"metric": "num_requests_running"}
	for name, each := range map[string]struct {
		settings Settings
		query    Query
		isSent   bool
	}{
		"a small scan":                 {settings(demoStore, 1024), scan, false},
		"a large scan":                 {settings(large, 1024), scan, true},
		"one row of a large table":     {settings(large, 1024), sqlTable("SELECT name FROM telemetry_v1 LIMIT 1"), false},
		"a time that no file has":      {settings(large, 1024), sqlTable("SELECT SUM(value) FROM telemetry_v1 WHERE timestamp_ms < 5"), false},
		"no table":                     {settings(large, 1024), sqlTable("SELECT 1"), false},
		"a metric of a large table":    {settings(large, 1024), metric, false},
		"a metric that outgrows 1 MiB": {settings(large, 1), metric, true},
	} {
		request := lastHour(each.query)
		request.Settings = each.settings
		err := ask(t, plugin, request).Error
		if (err != nil) != each.isSent || err != nil && !strings.Contains(err.Error(), worker) {
			t.Errorf("%s: meant for the worker is %v, but the error is %v", name, each.isSent, err)
		}
	}
}
