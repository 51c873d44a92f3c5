//go:build unix

package launch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/pmi"
)

// pmiFD is where the first of a command's ExtraFiles lands.
const pmiFD = 3

// A process is one rank. It leads a process group, so that a signal also
// reaches what it started, and a terminal's signals reach it only once.
type process struct {
	pid     int // zero once it has ended
	outputs []*output
	ours    []io.Closer // the launcher's ends of its other descriptors
	theirs  []*os.File  // its own ends, needed only until it has started
}

func (r *run) start(rank int) (err error) {
	p := new(process)
	defer func() {
		for _, f := range p.theirs {
			f.Close()
		}
		if err != nil {
			p.close()
		}
	}()
	cmd := exec.Command(r.Args[0], r.Args[1:]...)
	cmd.Env = append(append(os.Environ(), r.Env...), pmi.Environ(pmiFD, rank, r.Size)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	label := ""
	if r.Label {
		label = fmt.Sprintf("[%*d] ", len(fmt.Sprint(r.Size-1)), rank)
	}
	if cmd.Stdout, err = r.capture(p, r.stdout, label); err != nil {
		return err
	}
	if cmd.Stderr, err = r.capture(p, r.stderr, label); err != nil {
		return err
	}
	if rank == 0 && r.Stdin != nil {
		if cmd.Stdin, err = p.input(r.Stdin); err != nil {
			return err
		}
	}
	conn, err := p.connect(cmd)
	if err != nil {
		return err
	}
	if r.Prepare != nil {
		r.Prepare(rank, cmd)
	}
	if err := p.startTethered(cmd); err != nil {
		return err
	}
	p.pid = cmd.Process.Pid
	r.procs = append(r.procs, p)
	r.served.Go(func() {
		defer conn.Close()
		if err := r.server.Serve(rank, conn); err != nil {
			r.stderr.write(nil, fmt.Appendf(nil, "weft run: rank %d: %v\n", rank, err))
		}
	})
	go func() { r.events <- event{rank: rank, failure: failure(rank, cmd.Wait())} }()
	return nil
}

func failure(rank int, err error) *Failure {
	if err == nil {
		return nil
	}
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return &Failure{rank, 1, "failed: " + err.Error()}
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &Failure{rank, 128 + int(status.Signal()), "was ended by " + unix.SignalName(status.Signal())}
	}
	return &Failure{rank, exit.ExitCode(), fmt.Sprintf("exited with status %d", exit.ExitCode())}
}

// connect gives cmd its PMI socket, and returns the other end.
func (p *process) connect(cmd *exec.Cmd) (net.Conn, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi")
	defer ours.Close()
	p.theirs = append(p.theirs, theirs)
	cmd.ExtraFiles = []*os.File{theirs}
	conn, err := net.FileConn(ours)
	if err == nil {
		p.ours = append(p.ours, conn)
	}
	return conn, err
}

// capture returns a pipe whose lines go to s.
func (r *run) capture(p *process, s *sink, label string) (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{pipe: ours, sink: s, label: label}
	p.outputs, p.theirs = append(p.outputs, o), append(p.theirs, theirs)
	r.served.Go(o.copy)
	return theirs, nil
}

// input returns what the process should read to get stdin. A terminal serves
// only its foreground group, so the launcher reads it on the process's behalf.
func (p *process) input(stdin *os.File) (*os.File, error) {
	if info, err := stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return stdin, nil
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.ours, p.theirs = append(p.ours, ours), append(p.theirs, theirs)
	// With this, a launcher in the background gets EIO instead of being stopped.
	signal.Ignore(syscall.SIGTTIN)
	go func() {
		defer ours.Close()
		for {
			if _, err := io.Copy(ours, stdin); !errors.Is(err, syscall.EIO) {
				return
			}
			time.Sleep(200 * time.Millisecond)
		}
	}()
	return theirs, nil
}

func (p *process) signal(sig syscall.Signal) {
	if p.pid != 0 {
		_ = syscall.Kill(-p.pid, sig) // It may have ended just now.
	}
}

// ended kills what the process left in its group, before the number can be reused.
func (p *process) ended() {
	p.signal(syscall.SIGKILL)
	p.pid = 0
}

func (p *process) close() {
	for _, c := range p.ours {
		c.Close()
	}
	for _, o := range p.outputs {
		o.finish()
	}
}
