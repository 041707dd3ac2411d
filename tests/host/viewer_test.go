// The viewer's pages get from `serve` the JSON that Grafana's server would make of the plugin's answers.

package host

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"testing"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
)

// askViewer sends a request of one query to the route that the viewer's pages call.
func askViewer(t *testing.T, address string, request Request) []byte {
	body, err := json.Marshal(map[string]any{
		"from":    strconv.FormatInt(request.From.UnixMilli(), 10),
		"to":      strconv.FormatInt(request.To.UnixMilli(), 10),
		"queries": request.Queries,
	})
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Post(address+"/api/ds/query", "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

// asGrafanaSendsIt leaves out the statistics, which differ from run to run.
func asGrafanaSendsIt(t *testing.T, response backend.DataResponse) string {
	for _, frame := range response.Frames {
		frame.Meta.Stats = nil
	}
	text, err := json.Marshal(response)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheViewerGetsGrafanasJSON(t *testing.T) {
	cases := map[string]Query{
		"series":    {"metric": "generation_tokens_total", "groupBy": []string{"job_id"}},
		"bounds":    {"metric": firstToken, "quantiles": []float64{0.99}, "bounds": true, "instant": true},
		"heatmap":   {"metric": firstToken, "function": "heatmap"},
		"no data":   {"metric": "generation_tokens_total", "filters": equalTo("job_id", "/absent")},
		"log lines": {"queryType": "logs"},
		"summary":   {"queryType": "summary"},
		"findings":  {"queryType": "diagnose"},
		"infinite":  {"queryType": "promql", "expr": "vector(-1) / 0"},
		"no rows":   sqlTable(`SELECT 1 AS x WHERE FALSE`),
		"floats": sqlTable(`SELECT CAST(x AS DOUBLE) AS wide, CAST(x AS FLOAT) AS narrow
			FROM (VALUES ('0.1'), ('NaN'), (NULL), ('inf'), ('-inf'), ('1e-30'), ('0.30000000000000004')) t(x)`),
		"other types": sqlTable(`SELECT 9007199254740993 AS big, CAST(-8 AS TINYINT) AS small, CAST(7 AS INT UNSIGNED) AS unsigned,
			TRUE AS yes, NULL AS nothing, 'a "naïve" \ 模型' AS text`),
		"times": sqlTable(`SELECT CAST(x AS TIMESTAMP) AS at
			FROM (VALUES ('2026-03-14 09:26:53.589793238'), (NULL), ('2026-03-14 09:26:54')) t(x)`),
	}
	plugin, address := launch(t, Options{}), startServe(t, demoStore, "")
	for name, query := range cases {
		t.Run(name, func(t *testing.T) {
			query["refId"], query["intervalMs"] = "A", 30_000
			want := asGrafanaSendsIt(t, backend.DataResponse{Frames: framesOf(t, plugin, lastHour(query)), Status: backend.StatusOK})
			var answer backend.QueryDataResponse
			if err := json.Unmarshal(askViewer(t, address, lastHour(query)), &answer); err != nil {
				t.Fatal(err)
			}
			if got := asGrafanaSendsIt(t, answer.Responses["A"]); got != want {
				t.Errorf("got  %.2000s\nwant %.2000s", got, want)
			}
		})
	}
}
