// The plugin as a process: its handshake, its health check, its shutdown, and what a bad query can't break.

package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func TestHandshakeOffersAPrivateUnixSocket(t *testing.T) {
	overEachTransport(t, func(t *testing.T, plugin *Plugin) {
		address := plugin.Client.ReattachConfig().Addr
		if address.Network() != "unix" || plugin.Client.NegotiatedVersion() != 2 {
			t.Fatalf("protocol %d on %s %s", plugin.Client.NegotiatedVersion(), address.Network(), address)
		}
		folder, err := os.Stat(filepath.Dir(address.String()))
		if err != nil {
			t.Fatal(err)
		}
		if folder.Mode().Perm()&0o077 != 0 {
			t.Errorf("the socket's folder has mode %v", folder.Mode())
		}
	})
}

func TestTheSocketGoesWhereTheHostAsks(t *testing.T) {
	// A socket's path is limited to about 100 bytes, which t.TempDir's long names can exceed.
	folder, err := os.MkdirTemp("", "sockets")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(folder) })
	plugin := launch(t, Options{Env: []string{"PLUGIN_UNIX_SOCKET_DIR=" + folder}})
	if socket := plugin.Client.ReattachConfig().Addr.String(); !strings.HasPrefix(socket, folder+"/") {
		t.Errorf("the socket is %s", socket)
	}
}

func TestMutualTLSTurnsAwayAClientWithoutIt(t *testing.T) {
	for _, mutualTLS := range []bool{false, true} {
		socket := launch(t, Options{MutualTLS: mutualTLS}).Client.ReattachConfig().Addr.String()
		connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			t.Fatal(err)
		}
		_, err = grpc_health_v1.NewHealthClient(connection).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
		connection.Close()
		if (err != nil) != mutualTLS {
			t.Errorf("with mutual TLS %v, a plain client got the error %v", mutualTLS, err)
		}
	}
}

func TestShutdownIsCleanAndRemovesTheSocket(t *testing.T) {
	overEachTransport(t, func(t *testing.T, plugin *Plugin) {
		socket := plugin.Client.ReattachConfig().Addr.String()
		framesOf(t, plugin, lastHour(sqlTable("SELECT 1")))
		plugin.Close()
		// A plugin that ignored the request would have been killed by a signal.
		if state := plugin.Command.ProcessState; state == nil || !state.Success() {
			t.Errorf("the process ended with %v", state)
		}
		if _, err := os.Stat(filepath.Dir(socket)); !os.IsNotExist(err) {
			t.Errorf("the folder of %s is still there", socket)
		}
	})
}

func TestHealthNamesWhatItFound(t *testing.T) {
	overEachTransport(t, func(t *testing.T, plugin *Plugin) {
		result, err := plugin.Health(t.Context(), Source(demoStore))
		if err != nil {
			t.Fatal(err)
		}
		if result.Status != backend.HealthStatusOk || !strings.Contains(result.Message, "telemetry_v1.vllm") {
			t.Errorf("%s: %s", result.Status, result.Message)
		}
	})
}

func TestHealthNamesWhatIsWrong(t *testing.T) {
	empty, damaged := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(damaged, "seg_L0_1.parquet"), []byte("not Parquet"), 0o600); err != nil {
		t.Fatal(err)
	}
	with := func(name string, value any) Settings {
		return Settings{JSONData: map[string]any{"source": demoStore, name: value}}
	}
	plugin := launch(t, Options{})
	for name, c := range map[string]struct {
		settings Settings
		mentions string
	}{
		"no source":         {Settings{JSONData: map[string]any{}}, "source"},
		"missing directory": {Source(filepath.Join(empty, "absent")), "absent"},
		"empty directory":   {Source(empty), empty},
		"not Parquet":       {Source(damaged), "seg_L0_1.parquet"},
		"unknown scheme":    {Source("ftp://127.0.0.1/logs"), "ftp"},
		"unknown table":     {with("table", "no_such_table"), "no_such_table"},
		"bad lookback":      {with("lookback", "soon"), "lookback"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := plugin.Health(t.Context(), c.settings)
			if err != nil {
				t.Fatal(err)
			}
			if result.Status != backend.HealthStatusError || !strings.Contains(strings.ToLower(result.Message), strings.ToLower(c.mentions)) {
				t.Errorf("%s: %q, want an error that mentions %q", result.Status, result.Message, c.mentions)
			}
		})
	}
}

func TestABadQueryFailsAlone(t *testing.T) {
	bad := map[string]struct {
		query    Query
		mentions string
	}{
		"syntax":   {sqlTable("SELEC 1"), "SELEC"},
		"column":   {sqlTable("SELECT no_such_column FROM telemetry_v1"), "no_such_column"},
		"write":    {sqlTable("DROP TABLE telemetry_v1"), "read"},
		"metric":   {Query{"queryType": "metric", "metric": "generation_token_total"}, "generation_tokens_total"},
		"function": {Query{"queryType": "metric", "metric": "num_requests_running", "function": "rate"}, "gauge"},
		"shape":    {Query{"queryType": "metric", "metric": firstToken, "quantiles": "median"}, "median"},
		"type":     {Query{"queryType": "graphite"}, "graphite"},
	}
	overEachTransport(t, func(t *testing.T, plugin *Plugin) {
		request := lastHour(sqlTable("SELECT 6 * 7 AS answer"))
		for refID, c := range bad {
			c.query["refId"] = refID
			request.Queries = append(request.Queries, c.query)
		}
		response, err := plugin.Query(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		good := response.Responses["A"]
		if good.Error != nil || len(good.Frames) != 1 {
			t.Fatalf("the good query gave %d frames and %v", len(good.Frames), good.Error)
		}
		if answer, _ := good.Frames[0].FloatAt(0, 0); answer != 42 {
			t.Errorf("the good query gave %v", answer)
		}
		for refID, c := range bad {
			got := response.Responses[refID]
			if got.Error == nil || got.Status != backend.StatusBadRequest || !strings.Contains(got.Error.Error(), c.mentions) {
				t.Errorf("%s: status %d, %v; want 400 and a mention of %q", refID, got.Status, got.Error, c.mentions)
			}
		}
	})
}

// The Rust SDK's own conversion fails the whole call for this role.
func TestAUserWithoutARoleCanQuery(t *testing.T) {
	request := lastHour(sqlTable("SELECT 1"))
	request.User = &backend.User{Login: "guest", Role: "None"}
	if !HasData(framesOf(t, launch(t, Options{}), request)) {
		t.Error("no data")
	}
}
