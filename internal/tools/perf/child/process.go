package child

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"
)

// AnyCPU leaves a process's placement to the system.
const AnyCPU = -1

// Options say how to start a child.
type Options struct {
	CPU        int      // the core to confine it to, or AnyCPU
	Env        []string // entries to add to this process's environment
	Launcher   []string // if set, a command that becomes the child, such as nsenter
	CPUProfile string   // if set, the file to which it writes a CPU profile
}

// A Process is a running child. It shares its parent's standard error.
type Process struct {
	link  *Link
	close func() error
}

var substitute struct {
	program string
	env     []string
}

// Substitute has Start run another build of this program, with more in its
// environment, until undo is called. No Start may run beside either.
func Substitute(program string, env []string) (undo func()) {
	substitute.program, substitute.env = program, env
	return func() { substitute.program, substitute.env = "", nil }
}

// Start runs this program again, in a role.
func Start(role string, opts Options) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := append(slices.Clone(opts.Launcher), cmp.Or(substitute.program, self))
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(slices.Concat(os.Environ(), opts.Env, substitute.env), Role(role), envProfile+"="+opts.CPUProfile)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := StartOn(cmd, opts.CPU); err != nil {
		stdin.Close()
		stdout.Close()
		return nil, err
	}
	link := newLink(stdout, stdin)
	return &Process{link: link, close: sync.OnceValue(func() error {
		stdin.Close()
		kill := time.AfterFunc(grace, func() { _ = cmd.Process.Kill() }) // Wait reports the outcome.
		defer kill.Stop()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("the %s process ended: %w", role, err)
		}
		return nil
	})}, nil
}

// Send is Link.Send.
func (p *Process) Send(v any) error { return p.link.Send(v) }

// Recv is Link.Recv, but says how the child ended if it died without a word.
func (p *Process) Recv(ctx context.Context, v any) error {
	err := p.link.Recv(ctx, v)
	if errors.Is(err, io.EOF) {
		if exit := p.Close(); exit != nil {
			return exit
		}
	}
	return err
}

// Call sends a request and receives the reply, both as Link does.
func (p *Process) Call(ctx context.Context, request, reply any) error {
	// If the child has gone, its last words explain more than the broken pipe.
	if err := p.Send(request); err != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if why := p.Recv(ctx, reply); why != nil && ctx.Err() == nil {
			return why
		}
		return err
	}
	return p.Recv(ctx, reply)
}

// Close tells the child to finish and waits for it, killing it if it takes too long.
func (p *Process) Close() error { return p.close() }

// StartOn starts cmd on one core, or AnyCPU. As under taskset, the confinement
// holds from the program's first instruction and for all of its threads.
func StartOn(cmd *exec.Cmd, cpu int) error {
	if cpu == AnyCPU {
		return cmd.Start()
	}
	return startPinned(cmd, cpu)
}
