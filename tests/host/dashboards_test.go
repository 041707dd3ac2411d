// Every query of the provisioned dashboards, with the variables at the values that they take when a dashboard opens.

package host

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

type dashboardPanel struct {
	Title, Type, Interval string
	Targets               []Query
	Panels                []dashboardPanel
}

type dashboardVariable struct {
	Name, Type, AllValue string
	IncludeAll           bool
	Query                any
	Current              struct{ Value any }
}

type dashboard struct {
	Title       string
	Time        struct{ From string }
	Panels      []dashboardPanel
	Templating  struct{ List []dashboardVariable }
	Annotations struct {
		List []struct {
			Name   string
			Enable bool
			Target Query
		}
	}
}

// projectFiles reads the files of the checkout that match a pattern, of which there must be some.
func projectFiles(t testing.TB, pattern string) map[string][]byte {
	root, err := Root()
	if err != nil {
		t.Fatal(err)
	}
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	files := map[string][]byte{}
	for _, path := range paths {
		if files[path], err = os.ReadFile(path); err != nil {
			t.Fatal(err)
		}
	}
	return files
}

var variableReference = regexp.MustCompile(`\$\{?(\w+)\}?`)

// withVariables puts in one value per variable. The browser tests cover the frontend's real interpolation.
func withVariables(node any, values map[string]string, isSQL bool) any {
	switch node := node.(type) {
	case string:
		return variableReference.ReplaceAllStringFunc(node, func(reference string) string {
			value, known := values[strings.Trim(reference, "${}")]
			if !known {
				return reference
			} else if isSQL && value != "$__all" {
				return "'" + strings.ReplaceAll(value, "'", "''") + "'"
			}
			return value
		})
	case []any:
		list := make([]any, len(node))
		for index, item := range node {
			list[index] = withVariables(item, values, false)
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, item := range node {
			object[key] = withVariables(item, values, key == "rawSql")
		}
		return object
	default:
		return node
	}
}

// openDashboard is a dashboard as a browser holds it: a time range, and the variables resolved so far.
type openDashboard struct {
	plugin *Plugin
	span   time.Duration
	values map[string]string
}

func (d openDashboard) request(query map[string]any, interval time.Duration) Request {
	return Request{
		Settings: Source(demoStore), From: demoEnd.Add(-d.span), To: demoEnd, Interval: interval,
		Queries: []Query{withVariables(query, d.values, false).(map[string]any)},
	}
}

func (d openDashboard) resolve(t *testing.T, variable dashboardVariable) {
	switch variable.Type {
	case "query":
		request := d.request(variable.Query.(map[string]any), 0)
		request.Queries[0]["intervalMs"] = 0
		frames := framesOf(t, d.plugin, request)
		if !HasData(frames) {
			t.Fatalf("$%s has no options", variable.Name)
		}
		first, _ := frames[0].ConcreteAt(0, 0)
		d.values[variable.Name] = fmt.Sprint(first)
		if variable.IncludeAll {
			d.values[variable.Name] = variable.AllValue
		}
	case "custom", "textbox":
		d.values[variable.Name] = fmt.Sprint(variable.Current.Value)
	}
}

func (d openDashboard) wantData(t *testing.T, query Query, interval time.Duration) {
	if frames := framesOf(t, d.plugin, d.request(query, interval)); !HasData(frames) {
		t.Errorf("query %v has no data; notices: %v", query["refId"], noticesOf(frames))
	}
}

func (d openDashboard) checkPanels(t *testing.T, panels []dashboardPanel) {
	for _, panel := range panels {
		d.checkPanels(t, panel.Panels)
		if panel.Type == "row" || panel.Type == "text" {
			continue
		}
		t.Run(panel.Title, func(t *testing.T) {
			if len(panel.Targets) == 0 {
				t.Fatal("the panel has no query")
			}
			// Grafana's step is the range over the panel's width in pixels, and at least the panel's minimum.
			minimum, _ := time.ParseDuration(panel.Interval)
			for _, query := range panel.Targets {
				d.wantData(t, query, max(d.span/720, minimum))
			}
		})
	}
}

func TestEveryDashboardQueryHasData(t *testing.T) {
	overEachTransport(t, func(t *testing.T, plugin *Plugin) {
		for path, text := range projectFiles(t, filepath.Join("dashboards", "*.json")) {
			var saved dashboard
			if err := json.Unmarshal(text, &saved); err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			t.Run(saved.Title, func(t *testing.T) {
				span, err := time.ParseDuration(strings.TrimPrefix(saved.Time.From, "now-"))
				if err != nil || len(saved.Panels) == 0 {
					t.Fatalf("%d panels, time range %q", len(saved.Panels), saved.Time.From)
				}
				open := openDashboard{plugin, span, map[string]string{}}
				for _, variable := range saved.Templating.List {
					open.resolve(t, variable)
				}
				for _, annotation := range saved.Annotations.List {
					t.Run("annotation "+annotation.Name, func(t *testing.T) { open.wantData(t, annotation.Target, 2*time.Second) })
				}
				open.checkPanels(t, saved.Panels)
			})
		}
	})
}
