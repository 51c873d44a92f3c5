//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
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
		{[]string{"-n", "0x2", "true"}, 2, `want a whole number`},
		{[]string{"-n", "99999999999999999999", "true"}, 2, `too large`},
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

func TestRunCountsInDecimal(t *testing.T) {
	for typed, want := range map[string]int{"010": 10, "08": 8, " 2 ": 2} {
		if got := weftCommand(t, nil, "run", "-n", typed, "echo").stdout; len(got) != want {
			t.Errorf("-n %q started %d ranks", typed, len(got))
		}
	}
}

func TestRunEndsOnASignalWhileItsOutputIsBlocked(t *testing.T) {
	// The second job's ranks fit their output into their pipes, and end before the signal.
	for _, script := range []string{"yes", "yes | head -c 50000"} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			unread, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Close()
			r := newWeft(t, nil, "run", "-n", "3", "sh", "-c", script)
			r.Stdout, r.Stderr = w, w
			r.start()
			w.Close()
			if _, err := unread.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(200 * time.Millisecond) // Any moment must work; this one finds the pipe full.
			if err := r.Process.Signal(syscall.SIGTERM); err != nil {
				t.Fatal(err)
			}
			if got := r.wait(); got.code != 128+int(syscall.SIGTERM) {
				t.Errorf("got %+v", got)
			}
		})
	}
}
