// The command line ignores a saved query's legend and format, so their released meaning is tested here.
// tests/e2e/test_released.py tests the numbers of the same queries.

package host

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

func TestReleasedQueriesKeepTheirLegends(t *testing.T) {
	plugin := launch(t, Options{})
	checked := 0
	for path, text := range projectFiles(t, filepath.Join("tests", "released", "*", "queries.yaml")) {
		var saved struct {
			From, To int64
			Step     time.Duration
			Cases    map[string]struct {
				Query   map[string]any
				Legends []string
			}
		}
		if err := yaml.Unmarshal(text, &saved); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		for name, c := range saved.Cases {
			if c.Legends == nil {
				continue
			}
			checked++
			var legends []string
			for _, frame := range framesOf(t, plugin, Request{
				Settings: Source(filepath.Join(filepath.Dir(path), "store")),
				From:     time.UnixMilli(saved.From), To: time.UnixMilli(saved.To), Interval: saved.Step,
				Queries: []Query{c.Query},
			}) {
				if config := frame.Fields[len(frame.Fields)-1].Config; config != nil {
					legends = append(legends, config.DisplayNameFromDS)
				}
			}
			if slices.Sort(legends); !slices.Equal(legends, c.Legends) {
				t.Errorf("%s, %s: got the series %q, want %q", path, name, legends, c.Legends)
			}
		}
	}
	if checked == 0 {
		t.Error("no released query lists its legends")
	}
}
