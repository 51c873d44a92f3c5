package rig

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// Options say how a child starts. All but Args, Env, Patience and Binary need Linux,
// and Net, User and Container need root: without, Start skips the test.
type Options struct {
	Args     []string
	Env      []string      // NAME=value, added to this process's
	Patience time.Duration // limit of each Hear and Wait; default one minute
	Binary   string        // another test binary that declares the role; default this one

	Deny      []string // system calls that fail from the first instruction on; see Deny
	Net       *Netns   // network namespace
	User      int      // user and group ID, unless zero
	Container bool     // own PID, IPC and mount namespaces: PID 1, with a 4 KiB /dev/shm
}

// A Child is a running role. It is killed when the test ends. Methods that can
// fail the test must be called from the test's goroutine.
type Child struct {
	t        testing.TB
	name     string
	patience time.Duration
	process  *os.Process // nil for a goroutine
	in       io.WriteCloser
	lines    <-chan string
	log      Log

	exited  chan struct{}
	err     error // set before exited is closed
	settled bool  // the test has seen or caused the end
}

func (r Role) newChild(t testing.TB, o Options) *Child {
	c := &Child{t: t, name: r.name, patience: o.Patience, exited: make(chan struct{})}
	if c.patience == 0 {
		c.patience = time.Minute
	}
	return c
}

// Start runs the role in a new process.
func (r Role) Start(t testing.TB, o Options) *Child {
	t.Helper()
	c := r.newChild(t, o)
	binary, err := os.Executable()
	check(t, err)
	cmd := exec.Command(cmp.Or(o.Binary, binary), o.Args...)
	// The race detector would otherwise sleep for a second at every exit.
	cmd.Env = append(os.Environ(), roleVariable+"="+r.name, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.Env = append(cmd.Env, o.Env...)
	isolate(t, cmd, o)

	out, childOut := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = childOut, &c.log, time.Second
	c.in, err = cmd.StdinPipe()
	check(t, err)
	if o.Net != nil {
		err = o.Net.Do(cmd.Start)
	} else {
		err = cmd.Start()
	}
	if err != nil && (o.User != 0 || o.Container) {
		Unavailable(t, "cannot isolate a child: %v", err)
	}
	check(t, err)
	c.process, c.lines = cmd.Process, readLines(out, nil)
	go func() {
		c.err = cmd.Wait()
		childOut.Close()
		close(c.exited)
	}()
	t.Cleanup(c.finish)
	return c
}

// Go runs the role in a goroutine of this process, with o.Args. It cannot be
// killed or frozen, and must return by itself once Hear gives an empty line.
func (r Role) Go(t testing.TB, o Options) *Child {
	c := r.newChild(t, o)
	childIn, in := io.Pipe()
	out, childOut := io.Pipe()
	c.in, c.lines = in, readLines(out, nil)
	parent := &Parent{Args: o.Args, lines: readLines(childIn, nil), out: childOut}
	go func() {
		c.err = r.run(parent)
		childOut.Close()
		close(c.exited)
	}()
	t.Cleanup(c.finish)
	return c
}

// finish ends the child, and fails the test if the child had failed unnoticed.
func (c *Child) finish() {
	select {
	case <-c.exited:
		if c.err != nil && !c.settled {
			c.t.Errorf("%s failed: %v", c.name, c.err)
		}
	default:
	}
	if c.process != nil {
		_ = c.process.Kill() // It may have exited.
	}
	c.in.Close()
	go func() {
		for range c.lines { //nolint:revive // Unread lines would block the child's exit.
		}
	}()
	select {
	case <-c.exited:
	case <-time.After(c.patience):
		c.t.Errorf("%s did not end", c.name)
	}
	if log := c.Log(); c.t.Failed() && log != "" {
		c.t.Logf("standard error of %s:\n%s", c.name, log)
	}
}

// Say sends one line, formatted as by fmt.Println.
func (c *Child) Say(words ...any) { fmt.Fprintln(c.in, words...) }

// Hear returns the child's next line, and fails the test if none comes.
func (c *Child) Hear() string {
	c.t.Helper()
	select {
	case line, ok := <-c.lines:
		if !ok {
			<-c.exited
			c.settled = true
			c.t.Fatalf("%s ended instead of answering: %v", c.name, c.err)
		}
		return line
	case <-time.After(c.patience):
		c.hung()
		return ""
	}
}

// Expect fails the test unless the child's next line is want.
func (c *Child) Expect(want string) {
	c.t.Helper()
	if got := c.Hear(); got != want {
		c.t.Fatalf("%s said %q, want %q", c.name, got, want)
	}
}

// Scan parses the child's next line as fmt.Sscan does.
func (c *Child) Scan(into ...any) {
	c.t.Helper()
	line := c.Hear()
	if _, err := fmt.Sscan(line, into...); err != nil {
		c.t.Fatalf("%s said %q: %v", c.name, line, err)
	}
}

// Wait fails the test unless the role returns nil.
func (c *Child) Wait() {
	c.t.Helper()
	select {
	case <-c.exited:
		c.settled = true
		if c.err != nil {
			c.t.Fatalf("%s failed: %v", c.name, c.err)
		}
	case <-time.After(c.patience):
		c.hung()
	}
}

func (c *Child) hung() {
	c.t.Helper()
	c.settled = true
	if c.process != nil && dumpStacks(c.process) {
		select {
		case <-c.exited:
		case <-time.After(2 * time.Second):
		}
	}
	c.t.Fatalf("%s is silent after %v", c.name, c.patience)
}

// Kill ends the process with SIGKILL, and returns once it is gone.
func (c *Child) Kill() {
	select {
	case <-c.exited:
		return // If it failed first, finish reports that.
	default:
	}
	c.settled = true
	_ = c.process.Kill() // It may have exited just now.
	<-c.exited
}

// PID is the child's process ID as this process sees it.
func (c *Child) PID() int { return c.process.Pid }

// Log is what the process has written to standard error so far.
func (c *Child) Log() string { return c.log.String() }

// A Log collects text from any goroutine.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.TrimSpace(l.text.String())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
