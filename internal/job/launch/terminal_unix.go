//go:build unix

package launch

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// A terminal lends the launcher's controlling terminal to rank 0's process group
// once that asks for it. So only the rank ever reads keys, and only those it wants.
//
// The kernel tells a group by signals that it has used a terminal which is not
// its own, and afterwards of Ctrl-C and Ctrl-Z. The launcher learns of them from a
// witness: an idle process in that group, which they stop or end.
//
// A nil terminal does nothing.
type terminal struct {
	tty   *os.File
	group int
	lent  bool

	witness *os.Process
	input   *os.File            // the witness ends when this is closed
	seen    chan syscall.Signal // what has stopped or ended it; closed once it is gone
}

// watchTerminal returns nil if the launcher has no controlling terminal.
func watchTerminal(group int) *terminal {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return nil
	}
	t := &terminal{tty: tty, group: group}
	t.watch()
	return t
}

// defaultTerminalSignals lets the terminal stop the processes that start before
// ignore is called, whatever the launcher has inherited. The launcher itself must
// not be stopped, since it writes and takes the terminal back from the background.
func defaultTerminalSignals() (ignore func()) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTTIN, syscall.SIGTTOU) // exec resets what is caught
	return func() { signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) }
}

func (t *terminal) watch() {
	if t == nil {
		return
	}
	defer defaultTerminalSignals()()
	if !t.lent {
		// A rank that used the terminal now would stop the witness before its exec, for
		// which Start would wait for ever. One that has done so unseen tries again afterwards.
		_ = syscall.Kill(-t.group, syscall.SIGSTOP)
		defer func() { _ = syscall.Kill(-t.group, syscall.SIGCONT) }()
	}
	theirs, ours, err := os.Pipe()
	cmd := exec.Command("cat")
	if err == nil {
		defer theirs.Close()
		cmd.Stdin, cmd.Dir = theirs, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: t.group}
		err = cmd.Start()
	}
	if err != nil {
		ours.Close()
		t.lend() // Nobody would see the rank ask.
		return
	}
	seen := make(chan syscall.Signal)
	t.witness, t.input, t.seen = cmd.Process, ours, seen
	go report(cmd.Process.Pid, seen)
}

// report sends each signal that stops the process, and then the one that ends it.
func report(pid int, seen chan<- syscall.Signal) {
	defer close(seen)
	for {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil, status.Exited():
			return
		case status.Signaled():
			seen <- status.Signal()
			return
		default:
			seen <- status.StopSignal()
		}
	}
}

// unwatch ends the witness, and returns a key's signal that had ended it already, or zero.
func (t *terminal) unwatch() (key syscall.Signal) {
	if t == nil || t.witness == nil {
		return 0
	}
	t.input.Close()
	_ = t.witness.Signal(syscall.SIGKILL) // It may be stopped, or gone.
	for sig := range t.seen {
		if t.lent && endsByKey(sig) {
			key = sig
		}
	}
	_ = t.witness.Release()
	t.witness, t.input, t.seen = nil, nil, nil
	return key
}

func endsByKey(sig syscall.Signal) bool { return sig == syscall.SIGINT || sig == syscall.SIGQUIT }

// signals returns what the witness sees.
func (t *terminal) signals() <-chan syscall.Signal {
	if t == nil {
		return nil
	}
	return t.seen
}

func (t *terminal) foreground() int {
	group, _ := unix.IoctlGetInt(int(t.tty.Fd()), unix.TIOCGPGRP) // zero after a hangup
	return group
}

// lend gives the group the terminal, unless the launcher is in the background.
func (t *terminal) lend() bool {
	if now := t.foreground(); now != t.group && now != ownGroup() {
		return false
	}
	t.lent = unix.IoctlSetPointerInt(int(t.tty.Fd()), unix.TIOCSPGRP, t.group) == nil
	return t.lent
}

func (t *terminal) takeBack() {
	if t == nil || !t.lent {
		return
	}
	if t.lent = false; t.foreground() == t.group {
		_ = unix.IoctlSetPointerInt(int(t.tty.Fd()), unix.TIOCSPGRP, ownGroup()) // It fails after a hangup.
	}
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // never fails
	return group
}
