// Fifty viewers reload a dashboard without a pause, beside runaway queries, within 2 GiB.

package host

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	loadDuration = flag.Duration("load", 2*time.Minute, "how long the load test lasts")
	loadJob      = flag.String("job", "/demo/chat", "the serve that the load test's viewers look at")
)

const (
	viewers = 50
	capMiB  = 2048
	// A browser opens this many connections to one host.
	requestsPerViewer = 6
)

// residentMiB reads VmRSS, the memory in use now, or VmHWM, the most that ever was.
func residentMiB(t *testing.T, plugin *Plugin, field string) int {
	_, rest, _ := strings.Cut(procFile(t, plugin, "status"), field+":")
	var kibibytes int
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		t.Fatalf("the plugin has died: no %s", field)
	}
	return kibibytes / 1024
}

// servePage lists what opening the Serve dashboard asks: one request for each panel that is not in a closed row.
func servePage(t *testing.T, plugin *Plugin) []Request {
	var saved dashboard
	for _, text := range projectFiles(t, filepath.Join("dashboards", "serve.json")) {
		if err := json.Unmarshal(text, &saved); err != nil {
			t.Fatal(err)
		}
	}
	open := openDashboard{plugin, time.Hour, map[string]string{}}
	for _, variable := range saved.Templating.List {
		open.resolve(t, variable)
		if variable.Name == "job" {
			open.values["job"] = *loadJob
		}
	}
	var page []Request
	for _, panel := range saved.Panels {
		request := lastHour()
		minimum, _ := time.ParseDuration(panel.Interval)
		request.Interval = max(5*time.Second, minimum)
		for _, query := range panel.Targets {
			request.Queries = append(request.Queries, open.request(query, 0).Queries...)
		}
		if len(request.Queries) > 0 {
			page = append(page, request)
		}
	}
	return page
}

// tally counts outcomes, from any goroutine.
type tally struct {
	lock   sync.Mutex
	counts map[string]int
	loads  []time.Duration
}

func (c *tally) add(outcome string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.counts[outcome]++
}

func (c *tally) loadPage(ctx context.Context, plugin *Plugin, page []Request) {
	started, connections := time.Now(), make(chan bool, requestsPerViewer)
	var panels sync.WaitGroup
	for _, request := range page {
		connections <- true
		panels.Go(func() {
			defer func() { <-connections }()
			response, err := plugin.Query(ctx, request)
			if err != nil {
				c.add(err.Error())
				return
			}
			for answer := range maps.Values(response.Responses) {
				if answer.Error != nil {
					c.add(answer.Error.Error())
				} else if !HasData(answer.Frames) {
					c.add("empty")
				} else {
					c.add("answered")
				}
			}
		})
	}
	panels.Wait()
	c.lock.Lock()
	defer c.lock.Unlock()
	c.loads = append(c.loads, time.Since(started))
}

func TestLoad(t *testing.T) {
	if testing.Short() {
		t.Skip("takes two minutes")
	}
	plugin := launch(t, Options{})
	page := servePage(t, plugin)
	alone := tally{counts: map[string]int{}}
	alone.loadPage(t.Context(), plugin, page)
	if len(alone.counts) > 2 || len(alone.counts) == 2 && alone.counts["empty"] == 0 {
		t.Fatalf("a load by itself gives %v", alone.counts)
	}
	ordinary, runaway := tally{counts: map[string]int{}}, tally{counts: map[string]int{}}
	ctx, stop := context.WithTimeout(t.Context(), *loadDuration)
	var clients sync.WaitGroup
	defer func() { stop(); clients.Wait() }()
	for range viewers {
		clients.Go(func() {
			for ctx.Err() == nil {
				ordinary.loadPage(t.Context(), plugin, page)
			}
		})
	}
	for _, sql := range []string{runaways["cross join"], runaways["generate_series"], memoryHog} {
		clients.Go(func() {
			for ctx.Err() == nil {
				if response, err := plugin.Query(ctx, lastHour(sqlTable(sql))); err == nil {
					runaway.add(fmt.Sprint(response.Responses["A"].Error))
				}
			}
		})
	}

	var samples []int
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		samples = append(samples, residentMiB(t, plugin, "VmRSS"))
		if peak := residentMiB(t, plugin, "VmHWM"); peak > capMiB {
			plugin.Command.Process.Kill()
			t.Fatalf("the plugin took %d MiB", peak)
		}
	}
	clients.Wait()

	var quarters []int
	for quarter := range slices.Chunk(samples, (len(samples)+3)/4) {
		quarters = append(quarters, slices.Max(quarter))
	}
	slices.Sort(ordinary.loads)
	loads := ordinary.loads
	t.Logf("%d loads of %d panels: median %v, slowest %v; queries: %v", len(loads), len(page), loads[len(loads)/2], loads[len(loads)-1], ordinary.counts)
	t.Logf("runaways: %v", runaway.counts)
	t.Logf("peak %d MiB; by quarter %v", residentMiB(t, plugin, "VmHWM"), quarters)
	for outcome, each := range alone.counts {
		if ordinary.counts[outcome] != each*len(loads) || alone.counts["answered"] == 0 {
			t.Errorf("a load by itself gives %v, but %d loads gave %v", alone.counts, len(loads), ordinary.counts)
		}
	}
	for outcome := range runaway.counts {
		if !strings.Contains(outcome, "limit of") {
			t.Errorf("a runaway ended with %s", outcome)
		}
	}
	if early, late := max(quarters[0], quarters[1]), max(quarters[2], quarters[3]); late > early*5/4+64 {
		t.Errorf("memory has not levelled off: %d MiB in the first half, %d MiB in the second", early, late)
	}
	waitUntilIdle(t, plugin)
}
