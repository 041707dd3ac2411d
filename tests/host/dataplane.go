// Checks frames against Grafana's data-plane contract for the type that they declare.

package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"
)

const heatmapRows data.FrameType = "heatmap-rows"

// CheckFrames says what, if anything, would keep Grafana from reading one query's frames as their declared type.
func CheckFrames(frames data.Frames) error {
	if len(frames) == 0 {
		return errors.New("no frame: even an empty answer has one")
	}
	declared := frameType(frames[0])
	for _, frame := range frames {
		if frameType(frame) != declared {
			return fmt.Errorf("frames of the types %q and %q in one answer", declared, frameType(frame))
		}
		if _, err := frame.RowLen(); err != nil && len(frame.Fields) > 0 {
			return err
		}
		if _, err := json.Marshal(frame); err != nil {
			return fmt.Errorf("a frame can't be sent to the browser: %w", err)
		}
	}
	switch declared {
	case data.FrameTypeTimeSeriesMulti:
		return checkMulti(frames, checkTimeSeries)
	case data.FrameTypeNumericMulti:
		return checkMulti(frames, checkNumber)
	case heatmapRows, data.FrameTypeLogLines, data.FrameTypeTable, data.FrameTypeUnknown:
		if len(frames) != 1 {
			return fmt.Errorf("%d frames where a table, a log or a heatmap has one", len(frames))
		}
		if declared == heatmapRows {
			return checkHeatmap(frames[0])
		}
		if declared == data.FrameTypeLogLines {
			return checkLogLines(frames[0])
		}
		return nil
	default:
		return fmt.Errorf("unexpected frame type %q", declared)
	}
}

func frameType(frame *data.Frame) data.FrameType {
	if frame.Meta == nil {
		return data.FrameTypeUnknown
	}
	return frame.Meta.Type
}

// checkMulti holds for both "multi" types: a frame per item, and no two items with the same name and labels.
func checkMulti(frames data.Frames, check func(*data.Frame) error) error {
	seen := map[string]bool{}
	for _, frame := range frames {
		if frame.Meta.TypeVersion != (data.FrameTypeVersion{0, 1}) {
			return fmt.Errorf("type version %s, not 0.1", frame.Meta.TypeVersion)
		}
		if len(frame.Fields) == 0 {
			if len(frames) > 1 {
				return errors.New("a frame without fields means no data, but other frames follow")
			}
			return nil
		}
		if err := check(frame); err != nil {
			return err
		}
		value := frame.Fields[len(frame.Fields)-1]
		identity := value.Name + "{" + value.Labels.String() + "}"
		if seen[identity] {
			return fmt.Errorf("two frames hold %s", identity)
		}
		seen[identity] = true
	}
	return nil
}

func checkTimeSeries(frame *data.Frame) error {
	schema := frame.TimeSeriesSchema()
	if schema.Type != data.TimeSeriesTypeWide || schema.TimeIndex != 0 || len(frame.Fields) != 2 {
		return fmt.Errorf("the SDK reads %d fields as a %q series, not as a time and a value", len(frame.Fields), schema.Type)
	}
	if !frame.Fields[1].Type().Numeric() {
		return fmt.Errorf("the values are of type %s", frame.Fields[1].Type())
	}
	return checkTimes(frame.Fields[0])
}

func checkTimes(times *data.Field) error {
	var previous time.Time
	for row := range times.Len() {
		value, present := times.ConcreteAt(row)
		at, isTime := value.(time.Time)
		if !present || !isTime || !at.After(previous) {
			return fmt.Errorf("times must ascend, but row %d has %v after %v", row, value, previous)
		}
		previous = at
	}
	return nil
}

func checkNumber(frame *data.Frame) error {
	if len(frame.Fields) != 1 || frame.Rows() != 1 || !frame.Fields[0].Type().Numeric() {
		return fmt.Errorf("%d fields and %d rows where one number belongs", len(frame.Fields), frame.Rows())
	}
	return nil
}

func checkHeatmap(frame *data.Frame) error {
	if schema := frame.TimeSeriesSchema(); schema.Type != data.TimeSeriesTypeWide || schema.TimeIndex != 0 {
		return fmt.Errorf("the SDK reads the heatmap as a %q series, not as a time and a field per bucket", schema.Type)
	}
	previous := math.Inf(-1)
	for _, bucket := range frame.Fields[1:] {
		bound, err := strconv.ParseFloat(bucket.Labels["le"], 64)
		if err != nil || bound <= previous {
			return fmt.Errorf("bucket bounds must ascend, but le=%q follows %v", bucket.Labels["le"], previous)
		}
		previous = bound
		if bucket.Config == nil || bucket.Config.DisplayNameFromDS != bucket.Labels["le"] {
			return fmt.Errorf("the panel would label the bucket le=%q with more than its bound", bucket.Labels["le"])
		}
	}
	// The panel gives every cell the width between the first two times.
	at := func(row int) time.Time { return frame.Fields[0].At(row).(time.Time) }
	if frame.Rows() < 2 {
		return errors.New("a heatmap needs two times")
	}
	for row := 2; row < frame.Rows(); row++ {
		if at(row).Sub(at(row-1)) != at(1).Sub(at(0)) {
			return fmt.Errorf("a step is missing before %v", at(row))
		}
	}
	return checkTimes(frame.Fields[0])
}

func checkLogLines(frame *data.Frame) error {
	for name, want := range map[string]data.FieldType{
		"timestamp": data.FieldTypeTime, "body": data.FieldTypeString, "severity": data.FieldTypeString,
		"id": data.FieldTypeString, "labels": data.FieldTypeJSON,
	} {
		if field, _ := frame.FieldByName(name); field == nil || field.Type() != want {
			return fmt.Errorf("a log needs the field %s, of type %s", name, want)
		}
	}
	times, _ := frame.FieldByName("timestamp")
	ids, _ := frame.FieldByName("id")
	labels, _ := frame.FieldByName("labels")
	seen := map[any]bool{}
	for row := range frame.Rows() {
		if seen[ids.At(row)] {
			return fmt.Errorf("two lines have the id %v", ids.At(row))
		}
		seen[ids.At(row)] = true
		if row > 0 && !times.At(row).(time.Time).Before(times.At(row-1).(time.Time)) {
			return fmt.Errorf("the line %v is not older than the one above it", ids.At(row))
		}
		if err := json.Unmarshal(labels.At(row).(json.RawMessage), &map[string]string{}); err != nil {
			return fmt.Errorf("a line's labels: %w", err)
		}
	}
	return nil
}

// HasData reports whether the frames hold any value besides times and nulls.
func HasData(frames data.Frames) bool {
	for _, frame := range frames {
		for _, field := range frame.Fields {
			for row := range field.Len() {
				if _, present := field.ConcreteAt(row); present && !field.Type().Time() {
					return true
				}
			}
		}
	}
	return false
}
