//go:build unix

package launch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/job/pmi"
)

// firstPrivateFD is the lowest descriptor that the launcher takes in a rank. Shells
// leave those below it to scripts, as in "exec 3>&1".
const firstPrivateFD = 10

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
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := r.direct(p, rank, cmd); err != nil {
		return err
	}
	conn, fd, err := p.connect(cmd)
	if err != nil {
		return err
	}
	cmd.Env = append(append(os.Environ(), r.Env...), pmi.Environ(fd, rank, r.Size)...)
	if r.Prepare != nil {
		r.Prepare(rank, cmd)
	}
	if err := p.startTethered(cmd); err != nil {
		return explain(cmd.Path, err)
	}
	p.cmd, p.pid = cmd, cmd.Process.Pid
	r.procs = append(r.procs, p)
	heard := make(chan struct{})
	r.served.Go(func() {
		defer conn.Close()
		err := r.server.Serve(rank, conn)
		close(heard)
		if err != nil {
			r.stderr.write(nil, fmt.Appendf(nil, "weft run: rank %d: %v\n", rank, err))
		}
	})
	go func() {
		status, err := p.awaitExit()
		f := failure(rank, status, err)
		if f != nil {
			// The rank's last request may say whose fault this is, and the server may not have read it yet.
			// What the rank has started may hold its socket open. The calls fail only if the server is done.
			_, _ = conn.CloseRead(), conn.CloseWrite()
			r.server.Leave(rank)
			<-heard
		}
		r.events <- event{rank: rank, failure: f}
	}()
	return nil
}

// explain says why a file that exists could not be run. The kernel's error for a missing
// interpreter is the one for a missing program.
func explain(path string, err error) error {
	f, openErr := os.Open(path)
	if openErr != nil {
		return err
	}
	defer f.Close()
	line, _ := bufio.NewReader(io.LimitReader(f, 256)).ReadString('\n') // The line may end with the file.
	rest, script := strings.CutPrefix(line, "#!")
	words := strings.Fields(rest)
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s is neither a program for this system nor a script that starts with #!: %w", path, syscall.ENOEXEC)
	case !errors.Is(err, syscall.ENOENT):
		return err
	case !script || len(words) == 0:
		return fmt.Errorf("%s exists, but the dynamic loader that it names does not; was it built for another system?", path)
	case strings.HasSuffix(line, words[0]+"\r\n"):
		return fmt.Errorf("%s has Windows line endings, so its first line names no interpreter; save it with LF", path)
	}
	return fmt.Errorf("%s needs the interpreter %q, which is missing", path, words[0])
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

// hand gives f to cmd, and returns its number there. What the launcher has inherited
// keeps its own number.
func (p *process) hand(cmd *exec.Cmd, f *os.File) (int, error) {
	p.theirs = append(p.theirs, f)
	for fd := 3 + len(cmd.ExtraFiles); ; fd++ {
		var inherited *os.File
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return 0, os.NewSyscallError("fcntl", err)
			}
			inherited = os.NewFile(uintptr(copied), "inherited")
			p.theirs = append(p.theirs, inherited)
		} else if fd >= firstPrivateFD {
			cmd.ExtraFiles = append(cmd.ExtraFiles, f)
			return fd, nil
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, inherited)
	}
}

// connect gives cmd its PMI socket, and returns the other end and the socket's number in cmd.
func (p *process) connect(cmd *exec.Cmd) (*net.UnixConn, int, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, 0, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi")
	defer ours.Close()
	fd, err := p.hand(cmd, theirs)
	if err != nil {
		return nil, 0, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, 0, err
	}
	p.ours = append(p.ours, conn)
	return conn.(*net.UnixConn), fd, nil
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
