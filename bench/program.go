package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A program is a peer's process that takes orders and answers in lines. It lasts as long as the lab.
type program struct {
	name  string
	in    io.Writer
	lines chan string // closed once it can print no more
}

func (l *lab) startProgram(cmd *exec.Cmd, cpu int) (*program, error) {
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := child.StartOn(cmd, cpu); err != nil {
		return nil, err
	}
	p := &program{name: filepath.Base(cmd.Path), in: in, lines: make(chan string, 1024)}
	go func() {
		defer close(p.lines)
		for s := bufio.NewScanner(out); s.Scan(); {
			select {
			case p.lines <- s.Text():
			default: // Nobody reads what a server prints while all is well.
			}
		}
	}()
	l.atClose(func() {
		in.Close()
		// It may have just ended. A launcher that is asked first ends its job.
		defer time.AfterFunc(time.Second, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }).Stop()
		defer time.AfterFunc(5*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait() // A failure that matters has failed a run.
	})
	return p, nil
}

// say sends a line. If the program has ended, the next hear says why.
func (p *program) say(line string) { fmt.Fprintln(p.in, line) }

// hear waits for a line that starts with prefix, and returns the rest of it.
func (p *program) hear(ctx context.Context, prefix string) (string, error) {
	var others []string
	for {
		select {
		case line, ok := <-p.lines:
			if !ok {
				return "", fmt.Errorf("%s ended: %s", p.name, strings.Join(others, "\n"))
			}
			if rest, ok := strings.CutPrefix(line, prefix); ok {
				return rest, nil
			}
			others = append(others, line)
		case <-ctx.Done():
			return "", fmt.Errorf("%s gave no answer: %w: %s", p.name, ctx.Err(), strings.Join(others, "\n"))
		}
	}
}

// awaitListener waits until a port is listened on. It looks in /proc, because
// ucx_perftest would take a trial connection for its client.
func (p *program) awaitListener(ctx context.Context, port int) error {
	listening := regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A`, port))
	var printed []string
	for limit := time.After(time.Minute); ; {
		sockets, err := os.ReadFile("/proc/net/tcp")
		if err != nil || listening.Match(sockets) {
			return err
		}
		select {
		case line, ok := <-p.lines:
			if !ok {
				return fmt.Errorf("%s ended: %s", p.name, strings.Join(printed, "\n"))
			}
			printed = append(printed, line)
		case <-time.After(10 * time.Millisecond):
		case <-limit:
			return fmt.Errorf("%s does not listen on port %d", p.name, port)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
