// Package rig gives tests other processes, faults to inflict on them, and
// counts of what a process holds. It does not import weft, so that every
// package's tests can use it.
//
// A test package declares its roles in package-level variables and calls [Main]:
//
//	var echo = rig.NewRole("echo", func(p *rig.Parent) error {
//		p.Say(p.Hear())
//		return nil
//	})
//
//	func TestMain(m *testing.M) { rig.Main(m) }
//
//	func TestEcho(t *testing.T) {
//		c := echo.Start(t, rig.Options{})
//		c.Say("hello")
//		c.Expect("hello")
//		c.Wait()
//	}
package rig

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

// roleVariable tells a child which role to play.
const roleVariable = "WEFTTEST_ROLE"

// A Role is a function that a copy of the test binary runs instead of the tests.
type Role struct {
	name string
	run  func(*Parent) error
}

var roles = map[string]Role{}

// NewRole declares a role. Call it while the package initialises. An error
// from run fails the test that started the role.
func NewRole(name string, run func(*Parent) error) Role {
	if _, taken := roles[name]; taken {
		panic("rig: two roles are named " + name)
	}
	roles[name] = Role{name, run}
	return roles[name]
}

// Main runs the tests or, in a child, its role. It does not return. The tests
// fail if they leave a timer that keeps firing.
func Main(m *testing.M) {
	name := os.Getenv(roleVariable)
	if name == "" {
		status := m.Run()
		if status == 0 && !Eventually(10*time.Second, quiet) {
			fmt.Fprintln(os.Stderr, "leak: goroutines keep starting after the last test")
			status = 1
		}
		os.Exit(status)
	}
	if err := play(name); err != nil {
		fmt.Fprintf(os.Stderr, "role %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func play(name string) error {
	role, ok := roles[name]
	if !ok {
		return fmt.Errorf("not declared")
	}
	if err := confine(); err != nil {
		return err
	}
	control := os.Stdout
	os.Stdout = os.Stderr // Stray printing must not reach the control channel.
	// A child whose parent is gone has nobody to stop it.
	orphaned := func() { os.Exit(3) }
	return role.run(&Parent{Args: os.Args[1:], lines: readLines(os.Stdin, orphaned), out: control})
}

// Parent is a role's line to the test that started it.
type Parent struct {
	Args []string // Options.Args

	lines <-chan string
	out   io.Writer
}

// Say sends one line, formatted as by fmt.Println.
func (p *Parent) Say(words ...any) { fmt.Fprintln(p.out, words...) }

// Hear waits for the next line. It is empty once the test has ended.
func (p *Parent) Hear() string { return <-p.lines }

// Scan waits for the next line and parses it as fmt.Sscan does.
func (p *Parent) Scan(into ...any) error {
	line := p.Hear()
	if _, err := fmt.Sscan(line, into...); err != nil {
		return fmt.Errorf("line %q from the parent: %w", line, err)
	}
	return nil
}

// Lines is the channel that Hear reads, for select.
func (p *Parent) Lines() <-chan string { return p.lines }

// readLines delivers the lines of r. At their end it calls atEnd, unless that
// is nil, and closes the channel.
func readLines(r io.Reader, atEnd func()) <-chan string {
	lines := make(chan string, 1024)
	go func() {
		defer close(lines)
		in := bufio.NewReader(r)
		for {
			line, err := in.ReadString('\n')
			if err != nil {
				break
			}
			lines <- strings.TrimRight(line, "\r\n")
		}
		if atEnd != nil {
			atEnd()
		}
	}()
	return lines
}
