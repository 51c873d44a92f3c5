package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/choose"
)

func TestTuneReplacesTheProfileThatInfoReads(t *testing.T) {
	path := filepath.Join(t.TempDir(), "profile.json")
	if err := os.WriteFile(path, []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	env, info := []string{"WEFT_PROFILE=" + path}, []string{"info", "--transport", "tcp", "--operation", "send"}
	before := weftCommand(t, env, info...)
	wantMatches(t, before.stderr, "damaged")

	r := weftCommand(t, env, "tune", "--transport", "tcp", "--duration", "1ms")
	if r.code != 0 || strings.Contains(r.stderr, "damaged") || choose.LoadProfile(path, nil) == nil {
		t.Fatalf("tune left no profile, or read the old one: %+v", r)
	}
	wantMatches(t, r.stdout, `Saved .*profile\.json \(passes: 1,`, "Protocols on tcp", `1 to 4096 +short`)
	if after := weftCommand(t, env, info...); after.stderr != "" || after.stdout == before.stdout {
		t.Errorf("info does not show the measured costs: %+v", after)
	}
}

func TestTuneRefusals(t *testing.T) {
	for _, c := range []struct {
		env, args []string
		code      int
		message   string
	}{
		{nil, []string{"--transport", "rc"}, 2, "not one of shm, tcp"},
		{nil, []string{"--cpus", "0,1,2"}, 2, "want one or two"},
		{nil, []string{"--duration", "0s"}, 2, "above zero"},
		{[]string{"WEFT_PROFILE=", "HOME=", "XDG_CONFIG_HOME=", "AppData="}, nil, 1, "set WEFT_PROFILE"},
		{[]string{"WEFT_PROFILE=" + t.TempDir()}, nil, 1, "not a regular file"},
	} {
		if r := weftCommand(t, c.env, append([]string{"tune"}, c.args...)...); r.code != c.code || !strings.Contains(r.stderr, c.message) {
			t.Errorf("%v %v gave %+v, want status %d and %q", c.env, c.args, r, c.code, c.message)
		}
	}
}
