//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"
)

func TestRunPassesOnArgumentsAndInput(t *testing.T) {
	r := newWeft(t, nil, "run", "-n", "2", "--label", "sh", "-c", `echo $PMI_SIZE "$@" $(cat)`, "sh", "-n", "--help")
	r.Stdin = strings.NewReader("input")
	wantMatches(t, r.start().wait().stdout, `^\[0\] 2 -n --help input$`, `^\[1\] 2 -n --help$`)
}

func TestRunExplainsItsStatus(t *testing.T) {
	for _, c := range []struct {
		args []string
		code int
		text string
	}{
		{[]string{"-n", "3", "sh", "-c", `exit $((PMI_RANK == 1 ? 42 : 0))`}, 42, `rank 1 exited with status 42`},
		{[]string{"-n", "1", "sh", "-c", `kill -KILL $$`}, 137, `rank 0 was ended by SIGKILL`},
		{[]string{"-n", "2", "no-such-program"}, 1, `no-such-program.*not found`},
		{[]string{"true"}, 2, `-n is missing`},
		{[]string{"-n", "0", "true"}, 2, `-n 0: want a number from 1`},
		{[]string{"-n", "2"}, 2, `no program`},
	} {
		r := weftCommand(t, nil, append([]string{"run"}, c.args...)...)
		if r.code != c.code {
			t.Errorf("weft run %q: exit status %d, want %d", c.args, r.code, c.code)
		}
		wantMatches(t, r.stderr, `^weft: .*`+c.text)
	}
}

func TestRunLetsRanksHandleASignal(t *testing.T) {
	r := startWeft(t, nil, "run", "-n", "2", "sh", "-c", `trap 'echo saved; exit 3' TERM; echo ready; while :; do sleep 0.05; done`)
	r.await(`ready\nready\n`)
	if err := r.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if got := r.wait(); got.code != 3 || got.stdout != "ready\nready\nsaved\nsaved\n" {
		t.Errorf("got %+v", got)
	}
}
