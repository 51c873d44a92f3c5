//go:build unix

package launch

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/job/pmi"
)

// pmiFD is where the first of a command's ExtraFiles lands.
const pmiFD = 3

// A process is one rank. It leads a process group, so that a signal also
// reaches what it started, and a terminal's signals reach it only once.
//
// The group's number stays taken until release, also after the process has
// ended, so a signal to the group can never reach a stranger.
type process struct {
	cmd     *exec.Cmd
	pid     int
	keeper  int // a member of the group that is the launcher's own, or zero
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
	if err := r.direct(p, rank, cmd); err != nil {
		return err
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
	p.cmd, p.pid = cmd, cmd.Process.Pid
	r.procs = append(r.procs, p)
	r.served.Go(func() {
		defer conn.Close()
		if err := r.server.Serve(rank, conn); err != nil {
			r.stderr.write(nil, fmt.Appendf(nil, "weft run: rank %d: %v\n", rank, err))
		}
	})
	go func() {
		status, err := p.awaitExit()
		r.events <- event{rank: rank, failure: failure(rank, status, err)}
	}()
	return nil
}

func failure(rank int, status syscall.WaitStatus, err error) *Failure {
	switch {
	case err != nil:
		return &Failure{rank, 1, "failed: " + err.Error()}
	case status.Signaled():
		return &Failure{rank, 128 + int(status.Signal()), "was ended by " + unix.SignalName(status.Signal())}
	case status.ExitStatus() != 0:
		return &Failure{rank, status.ExitStatus(), fmt.Sprintf("exited with status %d", status.ExitStatus())}
	}
	return nil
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

// direct gives cmd its standard input, output and error.
func (r *run) direct(p *process, rank int, cmd *exec.Cmd) (err error) {
	if rank == 0 && r.Stdin != nil {
		cmd.Stdin = r.Stdin
	}
	if cmd.Stdout, err = r.capture(p, rank, r.stdout); err != nil {
		return err
	}
	if r.stderr == r.stdout {
		cmd.Stderr = cmd.Stdout // One pipe keeps the two in the order in which they were written.
		return nil
	}
	cmd.Stderr, err = r.capture(p, rank, r.stderr)
	return err
}

// capture returns a pipe whose lines go to s. A rank that is alone and has no
// label gets the file itself, and so can tell whether that is a terminal.
func (r *run) capture(p *process, rank int, s *sink) (*os.File, error) {
	if f, ok := s.w.(*os.File); ok && r.Size == 1 && !r.Label {
		return f, nil
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{pipe: ours, sink: s, prompts: rank == 0}
	if r.Label {
		o.label = fmt.Sprintf("[%*d] ", len(fmt.Sprint(r.Size-1)), rank)
	}
	p.outputs, p.theirs = append(p.outputs, o), append(p.theirs, theirs)
	r.served.Go(o.copy)
	return theirs, nil
}

func (p *process) signal(sig syscall.Signal) {
	_ = syscall.Kill(-p.pid, sig) // The group may hold only the dead.
}

func (p *process) close() {
	for _, c := range p.ours {
		c.Close()
	}
	for _, o := range p.outputs {
		o.finish()
	}
}
