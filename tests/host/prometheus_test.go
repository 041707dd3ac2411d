// Prometheus's own clients read `serve`: its Go library, and promtool.

package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// The store has a scrape a minute for ten minutes from firstScrape. In each minute, engine 0 makes 120 tokens and
// engine 1 makes 600. Engine 0 always runs 3 requests, and engine 1 as many as minutes have passed.
var firstScrape = time.Date(2026, 7, 28, 16, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return firstScrape.Add(time.Duration(n) * time.Minute) }

func importScrapes(t *testing.T) (store string) {
	binary, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	store = filepath.Join(t.TempDir(), "store")
	folder, arguments := t.TempDir(), []string{"import", "--to", store, "--job", "/known"}
	for n := range 11 {
		page := fmt.Sprintf(`# TYPE vllm:generation_tokens_total counter
vllm:generation_tokens_total{engine="0",model_name="m"} %d
vllm:generation_tokens_total{engine="1",model_name="m"} %d
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="m"} 3
vllm:num_requests_running{engine="1",model_name="m"} %d
`, 1000+120*n, 1000+600*n, n)
		path := filepath.Join(folder, fmt.Sprintf("%c.txt", 'a'+n))
		if err := os.WriteFile(path, []byte(page), 0o600); err != nil {
			t.Fatal(err)
		}
		arguments = append(arguments, path+"@"+minute(n).Format(time.RFC3339))
	}
	if output, err := exec.Command(binary, arguments...).CombinedOutput(); err != nil {
		t.Fatalf("importing the scrapes: %v\n%s", err, output)
	}
	return store
}

// startServe starts a server that lasts as long as the test, and returns its URL.
func startServe(t *testing.T, store, token string) string {
	t.Helper()
	binary, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	server := exec.Command(binary, "serve", "--source", store, "--listen", "127.0.0.1:0")
	server.Env = []string{"FINELOG_SERVE_TOKEN=" + token}
	messages, err := server.StderrPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Process.Kill(); server.Wait() })
	var said []string
	for lines := bufio.NewScanner(messages); lines.Scan(); said = append(said, lines.Text()) {
		if address, listens := strings.CutPrefix(lines.Text(), "listening on "); listens {
			go io.Copy(io.Discard, messages)
			return address
		}
	}
	t.Fatalf("serve ended with %q", said)
	return ""
}

type bearer string

func (token bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(request)
}

func goClient(t *testing.T, address, token string) v1.API {
	client, err := api.NewClient(api.Config{Address: address, RoundTripper: bearer(token)})
	if err != nil {
		t.Fatal(err)
	}
	return v1.NewAPI(client)
}

func wantEqual(t *testing.T, what string, err error, got, want any) {
	t.Helper()
	if err != nil {
		t.Errorf("%s: %v", what, err)
	} else if difference := cmp.Diff(want, got); difference != "" {
		t.Errorf("%s differs (-want +got):\n%s", what, difference)
	}
}

func TestTheGoClientReadsEachTypeOfValue(t *testing.T) {
	client := goClient(t, startServe(t, importScrapes(t), "secret"), "secret")
	at := func(n int) model.Time { return model.TimeFromUnix(minute(n).Unix()) }
	between := minute(5).Add(1500 * time.Millisecond)
	for query, want := range map[string]model.Value{
		"sort(sum by (engine) (irate(vllm:generation_tokens_total[4m])))": model.Vector{
			{Metric: model.Metric{"engine": "0"}, Timestamp: at(5) + 1500, Value: 2},
			{Metric: model.Metric{"engine": "1"}, Timestamp: at(5) + 1500, Value: 10},
		},
		"sum(vllm:num_requests_running)[2m:1m]": model.Matrix{
			{Metric: model.Metric{}, Values: []model.SamplePair{{Timestamp: at(4), Value: 7}, {Timestamp: at(5), Value: 8}}},
		},
		"1+1":            &model.Scalar{Timestamp: at(5) + 1500, Value: 2},
		"no_such_metric": model.Vector{},
	} {
		got, _, _, err := client.Query(t.Context(), query, between, v1.WithTimeout(time.Minute))
		wantEqual(t, query, err, got, want)
	}

	steps := v1.Range{Start: minute(2), End: minute(6), Step: 2 * time.Minute}
	got, _, _, err := client.QueryRange(t.Context(), "max(vllm:num_requests_running)", steps)
	points := []model.SamplePair{{Timestamp: at(2), Value: 3}, {Timestamp: at(4), Value: 4}, {Timestamp: at(6), Value: 6}}
	wantEqual(t, "the range", err, got, model.Matrix{{Metric: model.Metric{}, Values: points}})

	got, _, _, err = client.Query(t.Context(), "sum(vllm:num_requests_running)", between, v1.WithLookbackDelta(time.Second))
	wantEqual(t, "a short lookback", err, got, model.Vector{})
}

func TestTheGoClientListsWhatTheStoreHolds(t *testing.T) {
	client, ctx := goClient(t, startServe(t, importScrapes(t), ""), ""), t.Context()
	running := []string{"vllm:num_requests_running"}
	// These stand for an open range in Prometheus's own code.
	earliest, latest := time.Unix(-9223309901257974, 0), time.Unix(9223309901257974, 999999999)

	values, _, _, err := client.LabelValues(ctx, "engine", running, earliest, latest)
	wantEqual(t, "the engines", err, values, model.LabelValues{"0", "1"})

	values, warnings, _, err := client.LabelValues(ctx, "engine", nil, time.Time{}, time.Time{}, v1.WithLimit(1))
	wantEqual(t, "the first engine", err, values, model.LabelValues{"0"})
	wantEqual(t, "its warnings", err, warnings, v1.Warnings{"results truncated due to limit"})

	names, _, _, err := client.LabelNames(ctx, running, minute(0), minute(10))
	for _, name := range []model.LabelName{"__name__", "engine", "job", "model_name"} {
		wantEqual(t, "the label "+string(name), err, slices.Contains(names, name), true)
	}

	series, _, _, err := client.Series(ctx, []string{`{engine="1"}`}, minute(0), minute(10))
	var found []string
	for _, labels := range series {
		found = append(found, fmt.Sprint(labels["__name__"], " of ", labels["job"]))
	}
	wantEqual(t, "the series", err, found, []string{"vllm:generation_tokens_total of /known", "vllm:num_requests_running of /known"})

	metadata, err := client.Metadata(ctx, running[0], "")
	if entries := metadata[running[0]]; err != nil || len(metadata) != 1 || len(entries) != 1 || entries[0].Type != v1.MetricTypeGauge {
		t.Errorf("the metadata is %v, %v", metadata, err)
	}

	build, err := client.Buildinfo(ctx)
	wantEqual(t, "a version 3", err, strings.HasPrefix(build.Version, "3."), true)
	exemplars, err := client.QueryExemplars(ctx, running[0], minute(0), minute(10))
	wantEqual(t, "the exemplars", err, len(exemplars), 0)
	rules, err := client.Rules(ctx, nil)
	wantEqual(t, "the rules", err, len(rules.Groups), 0)
	alerts, err := client.Alerts(ctx)
	wantEqual(t, "the alerts", err, len(alerts.Alerts), 0)
}

func TestTheGoClientTellsFailuresApart(t *testing.T) {
	address := startServe(t, importScrapes(t), "secret")
	client, stranger := goClient(t, address, "secret"), goClient(t, address, "guess")
	ask := func(client v1.API, query string) error {
		_, _, _, err := client.Query(t.Context(), query, minute(5))
		return err
	}
	for name, each := range map[string]struct {
		err  error
		kind v1.ErrorType
		says string
	}{
		"a syntax error":    {ask(client, "sum("), v1.ErrBadData, `invalid parameter "query"`},
		"an ambiguous join": {ask(client, "vllm:num_requests_running + on (job) vllm:num_requests_running"), v1.ErrExec, "many"},
		"a wrong token":     {ask(stranger, "1"), v1.ErrClient, "wrong or missing token"},
		"a deletion":        {client.DeleteSeries(t.Context(), []string{"up"}, minute(0), minute(10)), v1.ErrClient, "read-only"},
	} {
		var failure *v1.Error
		if !errors.As(each.err, &failure) || failure.Type != each.kind || !strings.Contains(failure.Msg+failure.Detail, each.says) {
			t.Errorf("%s gives %#v, want %s with %q", name, each.err, each.kind, each.says)
		}
	}
}

func TestPromtoolReadsTheStore(t *testing.T) {
	install := exec.Command(filepath.Join("..", "e2e", "install-promtool"))
	install.Stderr = os.Stderr
	promtool, err := install.Output()
	if err != nil {
		t.Fatalf("installing promtool: %v", err)
	}
	address := startServe(t, importScrapes(t), "")
	query := func(arguments ...string) (string, error) {
		output, err := exec.Command(strings.TrimSpace(string(promtool)), append([]string{"query"}, arguments...)...).CombinedOutput()
		return strings.TrimSpace(string(output)), err
	}
	start, end := "--start=2026-07-28T16:04:00Z", "--end=2026-07-28T16:05:00Z"

	got, err := query("instant", "--time=2026-07-28T16:05:00Z", address, "sum by (job) (increase(vllm:generation_tokens_total[4m]))")
	wantEqual(t, "query instant", err, got, `{job="/known"} => 2880 @[1785254700]`)

	got, err = query("range", start, end, "--step=1m", address, "sum(vllm:num_requests_running)")
	wantEqual(t, "query range", err, got, "{} =>\n7 @[1785254640]\n8 @[1785254700]")

	got, err = query("labels", start, end, address, "engine")
	wantEqual(t, "query labels", err, got, "0\n1")

	got, err = query("series", start, end, `--match=vllm:num_requests_running{engine="1"}`, address)
	if err != nil || strings.Count(got, "\n") != 0 || !strings.HasPrefix(got, `{__name__="vllm:num_requests_running"`) || !strings.Contains(got, `engine="1"`) {
		t.Errorf("query series gives %q, %v", got, err)
	}

	if got, err = query("instant", address, "sum("); err == nil || !strings.Contains(got, "bad_data") {
		t.Errorf("a syntax error gives %q, %v", got, err)
	}
}
