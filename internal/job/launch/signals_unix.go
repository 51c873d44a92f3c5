//go:build unix

package launch

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Notify catches the signals that a launcher passes on, for Job.Signals. One
// that is ignored, as under nohup, stays ignored.
func Notify() (signals <-chan os.Signal, stop func()) {
	c := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1,
		syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
	return c, func() { signal.Stop(c) }
}

// asksToEnd reports whether sig is one by which people end a program.
func asksToEnd(sig syscall.Signal) bool {
	return endsByKey(sig) || sig == syscall.SIGTERM || sig == syscall.SIGHUP
}

// forward passes on a signal that the launcher got. The second interrupt kills the job.
func (r *run) forward(sig syscall.Signal) {
	procs := r.procs
	if sig == r.relayed {
		procs, r.relayed = procs[1:], 0
	}
	if asksToEnd(sig) {
		if sig == r.lastAsked && time.Since(r.askedAt) < Echo {
			return
		}
		r.lastAsked, r.askedAt = sig, time.Now()
	}
	interrupt := sig == syscall.SIGINT || sig == syscall.SIGTERM
	switch {
	case sig == syscall.SIGTSTP:
		r.suspend()
	case interrupt && r.interrupted:
		r.signal(syscall.SIGKILL)
	default:
		r.signalEach(procs, sig)
		r.interrupted = r.interrupted || interrupt
	}
}

// suspend stops the ranks and the launcher, until that gets SIGCONT.
func (r *run) suspend() {
	r.terminal.takeBack()
	r.signal(syscall.SIGSTOP)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
}

// witnessed acts on a signal that rank 0's group got, or on the witness's end.
func (r *run) witnessed(sig syscall.Signal, alive bool) {
	t := r.terminal
	switch {
	case !alive:
		t.unwatch()
		t.watch()
	case sig == syscall.SIGTTIN, sig == syscall.SIGTTOU:
		if t.lend() {
			r.procs[0].signal(syscall.SIGCONT)
		} else if t.foreground() != 0 {
			r.suspend() // as the program itself would be, in the background
		}
	case t.lent && (sig == syscall.SIGTSTP || endsByKey(sig)):
		r.relay(sig)
	}
}

// relay sends a key's signal, which rank 0 has had, where the terminal would
// have sent it had it not been lent: to the launcher and the rest of its group.
func (r *run) relay(sig syscall.Signal) {
	r.relayed = sig
	_ = syscall.Kill(0, sig)
}

// returnTerminal ends rank 0's use of the terminal.
func (r *run) returnTerminal() {
	t := r.terminal
	if t == nil {
		return
	}
	key := t.unwatch()
	t.takeBack()
	t.tty.Close()
	if r.terminal = nil; key != 0 {
		r.relay(key)
	}
}

func (r *run) signal(sig syscall.Signal) { r.signalEach(r.procs, sig) }

func (r *run) signalEach(procs []*process, sig syscall.Signal) {
	if endsByKey(sig) {
		// The witness must not take the launcher's own signal for a key.
		r.terminal.unwatch()
		defer r.terminal.watch()
	}
	for _, p := range procs {
		p.signal(sig)
	}
}
