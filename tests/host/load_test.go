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
	loadApart    = flag.Bool("apart", false, "give each viewer a range of its own, so that they share no computation")
	loadJob      = flag.String("job", "/demo/chat", "the serve that the load test's viewers look at")
)

const (
	viewers = 50
	capMiB  = 2048
	// A browser opens this many connections to one host.
	requestsPerViewer = 6
	// The load runs with the default limits.
	defaultTimeout = 60 * time.Second
	timeLimit      = "time limit of 60 s"
	memoryLimit    = "memory limit of 1024 MiB"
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

// servePage lists what opening the Serve dashboard asks: one request for each enabled annotation, and for each panel
// that is not in a closed row.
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
	for _, annotation := range saved.Annotations.List {
		if annotation.Enable {
			page = append(page, open.request(annotation.Target, 0))
		}
	}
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

// runaway is a query that only a limit can end, with the ways in which it has ended.
type runaway struct {
	name, sql, limit string
	outcomes         map[string]int
}

func (r *runaway) metItsLimit() bool {
	for outcome := range r.outcomes {
		if strings.Contains(outcome, r.limit) {
			return true
		}
	}
	return false
}

// attempt runs the query once, and fails if it outlives its timeout without an answer.
func (r *runaway) attempt(ctx context.Context, plugin *Plugin) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout+patience)
	defer cancel()
	response, err := plugin.Query(ctx, lastHour(sqlTable(r.sql)))
	if err == nil {
		r.outcomes[fmt.Sprint(response.Responses["A"].Error)]++
	}
	return err
}

// repeat restarts the query for as long as the load lasts. A load can be shorter than the timeout, and can starve
// the memory hog until its time is up. So the end of the load cancels only a query that has met its limit before,
// and one that has not gets a last attempt without the viewers.
func (r *runaway) repeat(test, load context.Context, plugin *Plugin) error {
	for isLast := false; !isLast && !r.metItsLimit(); {
		isLast = load.Err() != nil
		if err := r.attempt(test, plugin); err != nil {
			return err
		}
	}
	for load.Err() == nil {
		if err := r.attempt(load, plugin); err != nil && load.Err() == nil {
			return err
		}
	}
	return nil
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
	ordinary := tally{counts: map[string]int{}}
	// A deadline would travel with each call, and the plugin could report it before ctx does.
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	time.AfterFunc(*loadDuration, stop)
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	for viewer := range viewers {
		own := slices.Clone(page)
		for nth := 0; *loadApart && nth < len(own); nth++ {
			own[nth].From = own[nth].From.Add(time.Duration(viewer) * time.Second)
		}
		clients.Go(func() {
			for ctx.Err() == nil {
				ordinary.loadPage(t.Context(), plugin, own)
			}
		})
	}
	beside := []*runaway{
		{"the cross join", runaways["cross join"], timeLimit, map[string]int{}},
		{"generate_series", runaways["generate_series"], timeLimit, map[string]int{}},
		{"the memory hog", memoryHog, memoryLimit, map[string]int{}},
	}
	for _, each := range beside {
		clients.Go(func() {
			if err := each.repeat(t.Context(), ctx, plugin); err != nil && t.Context().Err() == nil {
				t.Errorf("%s got no answer: %v", each.name, err)
			}
		})
	}
	finished, finish := context.WithCancel(t.Context())
	defer finish()
	go func() { clients.Wait(); finish() }()

	var samples []int
	for ; finished.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if ctx.Err() == nil {
			samples = append(samples, residentMiB(t, plugin, "VmRSS"))
		}
		if peak := residentMiB(t, plugin, "VmHWM"); peak > capMiB {
			plugin.Command.Process.Kill()
			t.Fatalf("the plugin took %d MiB", peak)
		}
	}

	var quarters []int
	for quarter := range slices.Chunk(samples, (len(samples)+3)/4) {
		quarters = append(quarters, slices.Max(quarter))
	}
	slices.Sort(ordinary.loads)
	loads := ordinary.loads
	t.Logf("%d loads of %d panels: median %v, slowest %v; queries: %v", len(loads), len(page), loads[len(loads)/2], loads[len(loads)-1], ordinary.counts)
	t.Logf("peak %d MiB; by quarter %v", residentMiB(t, plugin, "VmHWM"), quarters)
	for outcome, each := range alone.counts {
		if ordinary.counts[outcome] != each*len(loads) || alone.counts["answered"] == 0 {
			t.Errorf("a load by itself gives %v, but %d loads gave %v", alone.counts, len(loads), ordinary.counts)
		}
	}
	for _, each := range beside {
		t.Logf("%s: %v", each.name, each.outcomes)
		if !each.metItsLimit() {
			t.Errorf("%s never ended with the %s", each.name, each.limit)
		}
		for outcome := range each.outcomes {
			if !strings.Contains(outcome, "limit of") {
				t.Errorf("%s ended with %s", each.name, outcome)
			}
		}
	}
	if early, late := max(quarters[0], quarters[1]), max(quarters[2], quarters[3]); late > early*5/4+64 {
		t.Errorf("memory has not levelled off: %d MiB in the first half, %d MiB in the second", early, late)
	}
	waitUntilIdle(t, plugin)
}
