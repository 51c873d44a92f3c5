package main

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPerfLeavesNothingRunning(t *testing.T) {
	var sizes string // more than it could finish before the signal
	for size := range 1000 {
		sizes += fmt.Sprint(size, ",")
	}
	for _, c := range []struct {
		signal syscall.Signal
		group  bool // as a terminal sends it
		code   int
	}{{syscall.SIGINT, true, 130}, {syscall.SIGTERM, false, 143}, {syscall.SIGKILL, false, -1}} {
		r := newWeft(t, nil, "perf", "latency", "--duration", "50ms", "--size", sizes)
		r.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		r.start().await(`latency`)
		pid := r.Process.Pid
		if c.group {
			pid = -pid
		}
		if err := syscall.Kill(pid, c.signal); err != nil {
			t.Fatal(err)
		}
		// The peers hold the command's standard error, so this waits for them too.
		if got := r.wait(); got.code != c.code || got.stderr != "" {
			t.Errorf("%v gave exit status %d and %q, want %d and silence", c.signal, got.code, got.stderr, c.code)
		}
		if err := syscall.Kill(-r.Process.Pid, 0); c.code > 0 && err == nil {
			t.Errorf("a process outlives %v", c.signal)
		}
	}
}

func TestPerfShowsProgressOnATerminal(t *testing.T) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	if err := unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	n, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil {
		t.Fatal(err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	r := newWeft(t, nil, "perf", "rate", "--transport", "shm", "--duration", "1ms")
	r.Stdout, r.Stderr = terminal, terminal
	r.start()
	terminal.Close()
	shown, _ := io.ReadAll(screen) // A terminal that was hung up ends in an error.
	wantMatches(t, string(shown), `\[1/1\] shm rate 8B\r +\rTRANSPORT`)
}
