//go:build cuda && linux

package gpu

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

func TestCommand(t *testing.T) {
	weft := filepath.Join(t.TempDir(), "weft")
	run := func(name string, args ...string) []byte {
		t.Helper()
		cmd := exec.Command(name, args...)
		if cmd.Stderr = os.Stderr; onStandIn {
			cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+os.Getenv(builtVariable))
		}
		out, err := cmd.Output()
		testbed.Check(t, err)
		return out
	}
	run("go", "build", "-tags", "cuda", "-o", weft, "../../cmd/weft")
	if out := run(weft, "info"); !regexp.MustCompile(`\nGPUs\n  0  .*iB, at [0-9a-f:.]+\n`).Match(out) {
		t.Errorf("weft info lists no GPU:\n%s", out)
	}
	var report struct{ Results []perf.Result }
	testbed.Check(t, json.Unmarshal(run(weft, "perf", "--memory", "cuda", "--transport", "shm,tcp", "--size", "64KiB", "--duration", "5ms", "--json"), &report))
	if want := 2 * len(perf.GPUTests()); len(report.Results) != want {
		t.Errorf("%d results, want %d", len(report.Results), want)
	}
	for _, r := range report.Results {
		if r.Memory != perf.CUDA || r.BytesPerSecond <= 0 || r.PinnedBytesPerSecond <= 0 || r.DeviceBytesPerSecond <= 0 {
			t.Errorf("a figure is missing in %+v", r)
		}
	}
}
