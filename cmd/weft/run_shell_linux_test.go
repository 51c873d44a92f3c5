package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The command timeout signals its child, and then the child's group. Here the ranks
// are known to be in their handlers when the second signal comes.
func TestRunTakesASignalThatArrivesTwiceAsOne(t *testing.T) {
	r := startWeft(t, nil, "run", "-n", "1", "sh", "-c",
		`trap 'echo saving; sleep 0.2 && echo saved; exit 3' TERM; echo ready; while :; do sleep 0.01; done`)
	r.await(`ready\n`)
	testbed.Check(t, r.Process.Signal(syscall.SIGTERM))
	r.await(`saving\n`)
	testbed.Check(t, r.Process.Signal(syscall.SIGTERM))
	if got := r.wait(); got.code != 3 || got.stdout != "ready\nsaving\nsaved\n" {
		t.Errorf("got %+v", got)
	}
}

func TestRunLeavesAScriptItsDescriptors(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testbed.Check(t, err)
	defer log.Close()
	r := newWeft(t, nil, "run", "-n", "1", rig.NeedTool(t, "bash"), "-c", `echo three >&3; echo ten >&10
		exec 3>&1 4>&1 5>&1 6>&1 7>&1 8>&1 9>&1; echo cmd=barrier_in >&$PMI_FD; read -t 20 reply <&$PMI_FD; echo $reply`)
	r.ExtraFiles = []*os.File{0: log, 7: log}
	wantMatches(t, r.start().wait().stdout, `^cmd=barrier_out rc=0$`)
	if got, err := os.ReadFile(log.Name()); string(got) != "three\nten\n" {
		t.Errorf("the inherited descriptors got %q, %v", got, err)
	}
}

func TestRunSaysWhyAScriptCannotStart(t *testing.T) {
	for text, want := range map[string]string{
		"#!/no/such/python -u\n": `interpreter "/no/such/python"`,
		"#!/bin/sh\r\ntrue\r\n":  `Windows line endings`,
		"true\n":                 `starts with #!`,
	} {
		script := filepath.Join(t.TempDir(), "script")
		testbed.Check(t, os.WriteFile(script, []byte(text), 0o700))
		wantMatches(t, weftCommand(t, nil, "run", "-n", "2", script).stderr, want)
	}
}

func TestRunTakesTheCountAsOtherLaunchersDo(t *testing.T) {
	for _, flags := range []string{"-np 2", "--np 2", "--bind-to none -np 2", "--label=No -np=2"} {
		args := append(strings.Fields("run "+flags), "echo", "-np")
		if got := weftCommand(t, nil, args...); got.stdout != "-np\n-np\n" {
			t.Errorf("%s: got %+v", flags, got)
		}
	}
}

func TestRunBindsRanks(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("binding shows only with two processors")
	}
	allowed := func(unit string) []string {
		return strings.Fields(succeed(t, nil, "run", "-n", "2", "--bind-to", unit, "awk", "/Cpus_allowed_list/ {print $2}", "/proc/self/status"))
	}
	if got := allowed("none"); len(got) != 2 || got[0] != got[1] || !strings.ContainsAny(got[0], ",-") {
		t.Errorf("unbound ranks may use %q", got)
	}
	if got := allowed("HWThread"); len(got) != 2 || got[0] == got[1] || strings.ContainsAny(got[0]+got[1], ",-") {
		t.Errorf("ranks that are bound to hardware threads may use %q", got)
	}
	// Two processors may be the threads of one core.
	if got := allowed("core"); len(got) != 2 || got[0] == got[1] && runtime.NumCPU() > 8 {
		t.Errorf("ranks that are bound to cores may use %q", got)
	}
}

func TestSizesWithThousandsSeparatorsAreNoList(t *testing.T) {
	for _, sizes := range []string{"4,096", "8,65,536", "1,000,000"} {
		wantMatches(t, weftCommand(t, nil, "perf", "latency", "--duration", "1ms", "--transport", "tcp", "--size", sizes).stderr, `commas separate the sizes`)
	}
}
