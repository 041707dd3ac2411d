// The frames that the plugin sends, as Grafana's SDK decodes them, and the check that judges them.

package host

import (
	"strings"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"
)

const firstToken = "time_to_first_token_seconds"

func TestEachAnswerDeclaresItsType(t *testing.T) {
	cases := map[string]struct {
		query  Query
		want   data.FrameType
		frames int
	}{
		"rate by job": {
			Query{"queryType": "metric", "metric": "generation_tokens_total", "groupBy": []string{"job_id"}},
			data.FrameTypeTimeSeriesMulti, 3,
		},
		"quantile with bounds": {
			Query{"queryType": "metric", "metric": firstToken, "quantiles": []float64{0.5, 0.99}, "bounds": true},
			data.FrameTypeTimeSeriesMulti, 6,
		},
		"instant": {
			Query{"queryType": "metric", "metric": "num_requests_running", "instant": true, "groupBy": []string{"job_id"}},
			data.FrameTypeNumericMulti, 3,
		},
		"heatmap":    {Query{"queryType": "metric", "metric": firstToken, "function": "heatmap"}, heatmapRows, 1},
		"log lines":  {Query{"queryType": "logs"}, data.FrameTypeLogLines, 1},
		"log volume": {Query{"queryType": "logs", "volume": true}, data.FrameTypeTimeSeriesMulti, 3},
		"unsorted SQL series": {
			sqlSeries(`SELECT * FROM (VALUES (2000, 'a', 1, 2), (1000, 'a', 3, 4), (1000, 'b', 5, 6)) t("time", host, x, y)`),
			data.FrameTypeTimeSeriesMulti, 4,
		},
		"SQL series without time": {
			sqlSeries(`SELECT * FROM (VALUES ('a', 1), ('b', 2)) t(host, x)`), data.FrameTypeNumericMulti, 2,
		},
	}
	plugin := launch(t, Options{})
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			frames := framesOf(t, plugin, lastHour(c.query))
			if frameType(frames[0]) != c.want || len(frames) != c.frames || !HasData(frames) {
				t.Errorf("got %d frames of type %q, want %d of %q with data", len(frames), frameType(frames[0]), c.frames, c.want)
			}
		})
	}
}

func TestAHeatmapsRowIsAtTheEndOfItsStepAndAnEmptyOneHasItsShape(t *testing.T) {
	plugin := launch(t, Options{})
	request := lastHour(Query{"queryType": "metric", "metric": firstToken, "function": "heatmap"})
	request.From, request.Interval = demoEnd.Add(-20*time.Minute).Truncate(5*time.Minute), 5*time.Minute
	if first := framesOf(t, plugin, request)[0].Fields[0].At(0).(time.Time); !first.Equal(request.From.Add(5 * time.Minute)) {
		t.Errorf("the first row of a range from %v is at %v", request.From, first)
	}
	request.From, request.To = demoEnd.Add(time.Hour), demoEnd.Add(2*time.Hour)
	if frames := framesOf(t, plugin, request); HasData(frames) || len(frames[0].Fields) != 2 || len(noticesOf(frames)) == 0 {
		t.Errorf("an empty heatmap has %d fields and the notices %v", len(frames[0].Fields), noticesOf(frames))
	}
}

func TestASeriesCarriesItsLabelsUnitStepAndSQL(t *testing.T) {
	request := lastHour(Query{
		"queryType": "metric", "metric": firstToken, "quantiles": []float64{0.99},
		"filters": []Query{{"key": "job_id", "operator": "=", "value": "/demo/chat"}},
		"groupBy": []string{"job_id"}, "legend": "{{job_id}} p{{percentile}}",
	})
	request.Interval = 5 * time.Minute
	frame := framesOf(t, launch(t, Options{}), request)[0]
	times, values := frame.Fields[0], frame.Fields[1]

	if want := (data.Labels{"job_id": "/demo/chat", "quantile": "0.99"}); !values.Labels.Equals(want) {
		t.Errorf("labels %v, want %v", values.Labels, want)
	}
	if values.Config.Unit != "s" || values.Config.DisplayNameFromDS != "/demo/chat p99" {
		t.Errorf("unit %q and name %q", values.Config.Unit, values.Config.DisplayNameFromDS)
	}
	if times.Config.Interval != 300_000 {
		t.Errorf("step %v ms, want 300000", times.Config.Interval)
	}
	first, _ := times.ConcreteAt(0)
	if want := request.From.Truncate(5 * time.Minute); !want.Equal(first.(time.Time)) {
		t.Errorf("the first point is at %v, want %v", first, want)
	}
	// This serve's single requests answer in place of its histogram.
	if sql := frame.Meta.ExecutedQueryString; !strings.Contains(sql, "first_token_s") || !strings.Contains(sql, "FROM requests") {
		t.Errorf("executed query %q", sql)
	}
}

func TestNoDataIsOneTypedFrameWithAReason(t *testing.T) {
	frames := framesOf(t, launch(t, Options{}), lastHour(Query{
		"queryType": "metric", "metric": "generation_tokens_total",
		"filters": []Query{{"key": "job_id", "operator": "=", "value": "/no/such/job"}},
	}))
	if frameType(frames[0]) != data.FrameTypeTimeSeriesMulti || len(frames[0].Fields) != 0 || len(noticesOf(frames)) == 0 {
		t.Errorf("type %q, %d fields, notices %v", frameType(frames[0]), len(frames[0].Fields), noticesOf(frames))
	}
}

// The SDK refuses a whole response over one Arrow type that it doesn't know, and reads every timestamp as nanoseconds.
func TestEverySQLTypeArrives(t *testing.T) {
	moment := time.Date(2026, 3, 14, 9, 26, 53, 0, time.UTC)
	cases := map[string]any{
		`arrow_cast('naïve 模型', 'Utf8View')`:         "naïve 模型",
		`arrow_cast('x', 'LargeUtf8')`:               "x",
		`arrow_cast('x', 'Dictionary(Int32, Utf8)')`: "x",
		`9007199254740993`:                           int64(9007199254740993),
		`CAST(1.25 AS DECIMAL(10, 2))`:               1.25,
		`TRUE`:                                       true,
		`arrow_cast(TIMESTAMP '2026-03-14 09:26:53', 'Timestamp(Second, None)')`: moment,
		`TIMESTAMP '2026-03-14 09:26:53'`:                                        moment,
		`NULL`:                                                                   nil,
		`CAST(NULL AS DOUBLE)`:                                                   nil,
	}
	plugin := launch(t, Options{})
	for expression, want := range cases {
		t.Run(expression, func(t *testing.T) {
			got, present := framesOf(t, plugin, lastHour(sqlTable("SELECT "+expression+" AS x")))[0].ConcreteAt(0, 0)
			if at, isTime := got.(time.Time); isTime {
				got = at.UTC()
			}
			if present != (want != nil) || (present && got != want) {
				t.Errorf("got %#v, want %#v", got, want)
			}
		})
	}
	for _, expression := range []string{`DATE '2026-03-14'`, `INTERVAL '1 day'`, `TIME '09:26:53'`, `X'00ff'`} {
		t.Run(expression, func(t *testing.T) {
			if frames := framesOf(t, plugin, lastHour(sqlTable("SELECT "+expression+" AS x"))); frames[0].Rows() != 1 {
				t.Errorf("got %d rows", frames[0].Rows())
			}
		})
	}
}

func TestCheckFramesRefusesBrokenFrames(t *testing.T) {
	typed := func(declared data.FrameType, fields ...*data.Field) *data.Frame {
		return data.NewFrame("", fields...).SetMeta(&data.FrameMeta{Type: declared, TypeVersion: data.FrameTypeVersion{0, 1}})
	}
	times := func(first, second int64) *data.Field {
		return data.NewField("time", nil, []time.Time{time.Unix(first, 0), time.Unix(second, 0)})
	}
	values := func(le string) *data.Field { return data.NewField("value", data.Labels{"le": le}, []float64{1, 2}) }
	const multi = data.FrameTypeTimeSeriesMulti
	good := typed(multi, times(1, 2), values("1"))
	if err := CheckFrames(data.Frames{good}); err != nil {
		t.Fatal(err)
	}
	for name, frames := range map[string]data.Frames{
		"no frame":         {},
		"repeated time":    {typed(multi, times(1, 1), values("1"))},
		"repeated series":  {good, good},
		"long":             {typed(multi, times(1, 2), data.NewField("job", nil, []string{"a", "b"}), values("1"))},
		"empty and full":   {typed(multi), good},
		"two numbers":      {typed(data.FrameTypeNumericMulti, values("1"))},
		"log without body": {typed(data.FrameTypeLogLines, times(1, 2))},
		"unsorted buckets": {typed(heatmapRows, times(1, 2), values("10"), values("2"))},
	} {
		if CheckFrames(frames) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}
