package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

func TestPerfAlone(t *testing.T) {
	rig.NeedLinux(t)
	out := succeed(t, nil, "perf", "--duration", "2 ms")
	for _, transport := range []string{"shm", "tcp"} {
		for _, test := range perf.Tests() {
			if test != perf.Idle {
				wantMatches(t, out, fmt.Sprintf(`^%s +%s +\w+B +[\d.]+ .?s .*B/s`, transport, test))
			}
		}
	}
	if strings.ContainsAny(out, "\r\x1b") {
		t.Errorf("piped output holds control characters: %q", out)
	}
	wantMatches(t, succeed(t, nil, "perf", "idle", "--transport", "shm", "--idle-endpoints", "3", "--duration", "1ms"),
		`^shm +idle +3 endpoints take [\d.]+% of a core`)
}

func TestPerfJSONAndFlagsAsTyped(t *testing.T) {
	out := succeed(t, nil, "perf", "Latency,", "BANDWIDTH", "--transport", " TCP, ", "--size", "0, 1k ,64 KB,", "--size=1024",
		"--memory", "Shared", "--verify", "--duration", "0.002S", "--json")
	var got []string
	for _, r := range decode[perfReport](t, out).Results {
		got = append(got, fmt.Sprint(r.Transport, " ", r.Memory, " ", r.Test, " ", r.Size))
	}
	want := []string{
		"tcp shared latency 0", "tcp shared latency 1024", "tcp shared latency 65536",
		"tcp shared bandwidth 0", "tcp shared bandwidth 1024", "tcp shared bandwidth 65536",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantKeys(t, []byte(out), "version results")
	wantKeys(t, decode[struct{ Results []json.RawMessage }](t, out).Results[0],
		`test transport size memory goroutines idle_endpoints operations seconds mean_nanos ops_per_second
		bytes_per_second p50_nanos p99_nanos p999_nanos allocations_per_op protocols`)
}

func TestPerfWithTLS(t *testing.T) {
	args := []string{"perf", "bandwidth", "--transport", "tcp", "--size", "100k", "--verify", "--duration", "2ms"}
	if r := decode[perfReport](t, succeed(t, nil, append(args, "--encrypt", "--json")...)).Results[0]; !r.TLS {
		t.Errorf("got %+v", r)
	}
	if out := succeed(t, nil, append(args, "--encrypt")...); !strings.Contains(out, "tcp+tls") {
		t.Errorf("the table does not say that TLS was used:\n%s", out)
	}
}

func TestPerfPlot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sizes.svg")
	succeed(t, nil, "perf", "--transport", "tcp", "--size", "8,4k", "--duration", "1ms", "--plot", path)
	svg, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	wantMatches(t, string(svg), `<svg`, `>Latency<`, `>tcp latency<`, `>Bandwidth<`, `>tcp bandwidth<`)
}

func TestPerfListenAndConnect(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(key, []byte("sesame\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	server := startWeft(t, []string{"WEFT_SECRET_FILE=" + key, "WEFT_LOG=off"}, "perf", "--listen", "127.0.0.1:0")
	address := server.await(`listening on (\S+)\n`)[1]
	connect := []string{"perf", "latency", "--duration", "2ms", "--connect", address}

	refused := weftCommand(t, []string{"WEFT_SECRET=guess"}, connect...)
	if refused.code != 1 || !strings.Contains(refused.stderr, "secret") {
		t.Errorf("a wrong secret gave %+v", refused)
	}
	knows := []string{"WEFT_SECRET=sesame"}
	wantMatches(t, succeed(t, knows, connect...), `^\w+ +latency `)
	wantMatches(t, succeed(t, knows, append(connect, "--transport", "tcp")...), `^tcp +latency `)
}

func TestPerfListensBeyondLoopbackOnlyIfTold(t *testing.T) {
	r := weftCommand(t, nil, "perf", "--listen", ":0")
	if r.code != 1 {
		t.Errorf("exit status %d, want 1", r.code)
	}
	wantMatches(t, r.stderr, `WEFT_SECRET`, `--insecure`)
}

func TestProtocolIsPreferred(t *testing.T) {
	for _, name := range []string{"eager-buffered", "rndv-pipeline"} {
		flags := []string{"--transport", "tcp", "--protocol", strings.ToUpper(name)}
		wantMatches(t, succeed(t, nil, append([]string{"perf", "latency", "--size", "10k", "--verify", "--duration", "20ms"}, flags...)...), `^tcp +latency .* `+name+`$`)
		wantMatches(t, succeed(t, nil, append([]string{"info"}, flags...)...), `WEFT_PROTOCOL +`+name, `^ +(send .* )?[01] (to \d+|and up) +`+name)
	}
}

func TestPerfAndInfoShowLanes(t *testing.T) {
	env, args := []string{"WEFT_LANES=2"}, []string{"perf", "bandwidth", "--transport", "tcp", "--duration", "2ms"}
	wantMatches(t, succeed(t, env, args...), `(\n +lane tcp 127.0.0.1:\d+ to 127.0.0.1:\d+: sent .*B, received .*B){2}$`)
	r := decode[perfReport](t, succeed(t, env, append(args, "--json")...)).Results[0]
	if len(r.Lanes) != 2 || r.Lanes[0].Sent+r.Lanes[1].Sent < uint64(r.Operations)*uint64(r.Size) {
		t.Errorf("%d messages took the lanes %+v", r.Operations, r.Lanes)
	}
	r.Lanes[1].Up, r.LaneFailures = false, 3
	wantMatches(t, perfLine(r), `, down$`, `^ +lane failures: 3$`)
	wantMatches(t, succeed(t, env, "info"), `lanes: any interface, any interface$`)
}
