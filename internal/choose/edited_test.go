package choose

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnEditedCurveIsUsedOrReported(t *testing.T) {
	for transport, warning := range map[string]string{" SHM": "", "smh": `curve 1 has the transport \"smh\"`} {
		p, path := NewProfile(), filepath.Join(t.TempDir(), "profile.json")
		p.Curves = []Curve{{Case{Transport: transport, Protocol: "Short", Operation: "Send", Local: "HEAP"}, []int{8}, []float64{77}}}
		if err := p.Save(path); err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		lines := LoadProfile(path, slog.New(slog.NewTextHandler(&log, nil))).Adjust("shm", "short", 0, Line{Max: 8})
		if used := lines[0].Overhead == 77; used != (warning == "") || used != (log.Len() == 0) || !strings.Contains(log.String(), warning) {
			t.Errorf("%q gives %v, and the log %q", transport, lines, log.String())
		}
	}
}
