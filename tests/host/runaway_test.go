// A runaway query stops when it is cancelled or out of time, and ordinary queries are answered beside it.

package host

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience is how long a failing test waits.
const patience = 90 * time.Second

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func procFile(t *testing.T, plugin *Plugin, name string) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("watching the process needs Linux's /proc")
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", plugin.Command.Process.Pid, name))
	if err != nil {
		t.Fatalf("the plugin has died, or /proc is not mounted: %v", err)
	}
	return string(text)
}

// cpuTicks is the process's user and system time, in hundredths of a second.
func cpuTicks(t *testing.T, plugin *Plugin) int {
	_, afterName, _ := strings.Cut(procFile(t, plugin, "stat"), ") ")
	fields := strings.Fields(afterName)
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return user + system
}

func waitUntilIdle(t *testing.T, plugin *Plugin) {
	t.Helper()
	waitFor(t, "the work to stop", func() bool {
		before := cpuTicks(t, plugin)
		time.Sleep(time.Second)
		return cpuTicks(t, plugin) == before
	})
}

// startRunaways returns once the queries are computing. Calling stop cancels them, and none may have ended before.
func startRunaways(t *testing.T, plugin *Plugin, requests ...Request) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	before := cpuTicks(t, plugin)
	for _, request := range requests {
		running.Go(func() {
			if response, err := plugin.Query(ctx, request); ctx.Err() == nil {
				t.Errorf("a runaway query ended by itself: %v, %v", response, err)
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	waitFor(t, "the work to start", func() bool { return cpuTicks(t, plugin) > before+100 })
	return stop
}

func TestARunawayStops(t *testing.T) {
	for name, sql := range runaways {
		t.Run(name, func(t *testing.T) {
			plugin := launch(t, Options{})
			startRunaways(t, plugin, withSetting(lastHour(sqlTable(sql)), "timeoutSeconds", 3600))()
			waitUntilIdle(t, plugin)

			response := ask(t, plugin, withSetting(lastHour(sqlTable(sql)), "timeoutSeconds", 1))
			wantRefusal(t, response, "time limit of 1 s")
			waitUntilIdle(t, plugin)
		})
	}
}

func TestOrdinaryQueriesAreAnsweredBesideMoreRunawaysThanSlots(t *testing.T) {
	inOneSlot := func(query Query) Request {
		return withSetting(withSetting(lastHour(query), "maxConcurrentQueries", 1), "timeoutSeconds", 300)
	}
	var requests []Request
	for _, sql := range runaways {
		requests = append(requests, inOneSlot(sqlTable(sql)))
	}
	plugin := launch(t, Options{})
	startRunaways(t, plugin, requests...)
	for _, query := range []Query{
		{"queryType": "metric", "metric": firstToken},
		sqlTable("SELECT job_id, SUM(delta) FROM telemetry_deltas WHERE name = 'generation_tokens_total' GROUP BY 1"),
	} {
		if !HasData(framesOf(t, plugin, inOneSlot(query))) {
			t.Errorf("no data for %v", query)
		}
	}
}
