package main

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
)

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return v
}

func wantKeys(t *testing.T, object json.RawMessage, keys string) {
	t.Helper()
	fields := decode[map[string]json.RawMessage](t, string(object))
	for key := range strings.FieldsSeq(keys) {
		if fields[key] == nil {
			t.Errorf("no %q in %s", key, object)
		}
	}
}

func TestInfo(t *testing.T) {
	const secret = "correct horse"
	out := succeed(t, []string{"WEFT_TRANSPORTS= TCP ,", "WEFT_MAX_BUFFERED=2 MB", "WEFT_SECRET=" + secret}, "info")
	wantMatches(t, out,
		`^  tcp +usable`, `^  shm +unusable +\S.*\n +fix: \S`, `^  mlx5 +unusable`, `^GPUs\n  (none: \S|0  )`,
		`^  WEFT_MAX_BUFFERED +2MiB$`, `^  WEFT_TRANSPORTS +tcp$`,
		`^Protocols on tcp$`, `^  send +contiguous +heap +none +0 `, `^  get +contiguous`, `\d+ and up +\S+ +[\d.]+ .?s \+ size at [\d.]+ .B/s$`)
	for _, hidden := range []string{secret, "Protocols on shm", "strided", "\x1b"} {
		if strings.Contains(out, hidden) {
			t.Errorf("%q appears in:\n%s", hidden, out)
		}
	}
}

func TestInfoJSON(t *testing.T) {
	out := succeed(t, nil, "info", "--json", "--transport", "tcp")
	wantKeys(t, []byte(out), "version wire_version settings transports")
	transport := decode[struct{ Transports []json.RawMessage }](t, out).Transports[0]
	wantKeys(t, transport, "name usable protocols")
	ranges := decode[struct{ Protocols []json.RawMessage }](t, string(transport)).Protocols
	wantKeys(t, ranges[0], "operation layout memory protocol min_size max_size overhead_nanos nanos_per_byte")

	// Each case's ranges cover every size once.
	next := map[[4]string]int64{}
	for _, r := range decode[weft.TransportInfo](t, string(transport)).Protocols {
		key := [4]string{r.Operation, r.Layout, r.Memory, r.Flags}
		if _, seen := next[key]; !seen && (r.Operation == "put" || r.Operation == "get") {
			next[key] = 1 // An empty one moves nothing.
		}
		if r.MinSize != next[key] || r.MaxSize < r.MinSize {
			t.Fatalf("%+v should start at %d", r, next[key])
		}
		if r.OverheadNanos <= 0 {
			t.Fatalf("%+v has no cost", r)
		}
		next[key] = min(r.MaxSize, math.MaxInt64-1) + 1
	}
	for key, end := range next {
		if end < math.MaxInt {
			t.Errorf("%v ends at %d", key, end)
		}
	}
}

func TestInfoFilters(t *testing.T) {
	info := decode[weft.Info](t, succeed(t, nil, "info", "--json", "--transport", "TCP",
		"--operation", "Send , put,", "--layout", "strided", "--memory", "SHARED", "--flags", "none"))
	var cases []string
	for _, transport := range info.Transports {
		for _, r := range transport.Protocols {
			cases = append(cases, strings.Join([]string{transport.Name, r.Operation, r.Layout, r.Memory, r.Flags}, " "))
		}
	}
	if want := []string{"tcp send strided shared ", "tcp put strided shared "}; !slices.Equal(slices.Compact(cases), want) {
		t.Errorf("got %q, want %q", cases, want)
	}
	wantMatches(t, succeed(t, nil, "info", "--layout", "vector", "--flags", "more"), `^  send +vector +heap +more `)
}
