package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

// A Role is the other end of a test's connection. It runs in a process of its
// own, except on SimNIC, where it runs in a goroutine. The test package must
// call rig.Main.
type Role struct{ role rig.Role }

// A Peer is what a role works with. Its worker is closed when the role returns.
type Peer struct {
	Side
	*rig.Parent
	Transport Transport
	Addr      string // of the test's listener
}

// briefing is a role's first argument.
type briefing struct {
	Transport Transport
	Addr      string
	Patience  time.Duration
}

// NewRole declares a role that starts connected to the test. Call it while the
// package initialises.
func NewRole(name string, run func(*Peer)) Role {
	return NewBareRole(name, func(p *Peer) {
		p.Dial()
		run(p)
	})
}

// NewBareRole declares a role that starts with a worker but no endpoint.
func NewBareRole(name string, run func(*Peer)) Role {
	return Role{rig.NewRole(name, func(parent *rig.Parent) error {
		var b briefing
		if err := json.Unmarshal([]byte(parent.Args[0]), &b); err != nil {
			return err
		}
		parent.Args = parent.Args[1:]
		w, err := weft.NewWorker(b.Transport.Config())
		if err != nil {
			return err
		}
		defer w.Close()
		ctx, cancel := context.WithTimeout(context.Background(), b.Patience)
		defer cancel()
		t := make(roleT, 1)
		go func() {
			run(&Peer{Side{T: t, Ctx: ctx, W: w}, parent, b.Transport, b.Addr})
			t <- nil
		}()
		return <-t
	})}
}

// roleT ends a role with its first failure, from any goroutine.
type roleT chan error

func (roleT) Helper() {}

func (t roleT) Fatalf(format string, args ...any) {
	where := ""
	for depth := 1; depth < 6; depth++ {
		if _, file, line, ok := runtime.Caller(depth); ok && filepath.Ext(file) == ".go" {
			where = fmt.Sprintf("%s:%d: %s", filepath.Base(file), line, where)
		}
	}
	select {
	case t <- errors.New(where + fmt.Sprintf(format, args...)):
	default:
	}
	runtime.Goexit()
}

// Dial connects to the test's listener.
func (p *Peer) Dial() { p.dial(p.Transport, p.Addr) }

// Int returns an argument as a number.
func (p *Peer) Int(i int) int {
	n, err := strconv.Atoi(p.Args[i])
	Check(p.T, err)
	return n
}

// Args makes the options of a role that needs only arguments.
func Args(args ...any) rig.Options {
	var o rig.Options
	for _, arg := range args {
		o.Args = append(o.Args, fmt.Sprint(arg))
	}
	return o
}

// Launch starts the role, which will find its listener at addr.
func (r Role) Launch(t testing.TB, tr Transport, addr string, o rig.Options) *rig.Child {
	t.Helper()
	b, err := json.Marshal(briefing{tr, addr, Patience})
	Check(t, err)
	o.Args = append([]string{string(b)}, o.Args...)
	o.Patience = Patience
	if tr.Name == SimNIC.Name {
		return r.role.Go(t, o)
	}
	return r.role.Start(t, o)
}

// Spawn starts a role and accepts its connection.
func (s *Server) Spawn(r Role, o rig.Options) (Side, *rig.Child) {
	s.t.Helper()
	child := r.Launch(s.t, s.tr, s.L.Addr().String(), o)
	side := s.Accept()
	s.t.Cleanup(side.E.Abort) // Releases a role that runs in a goroutine.
	return side, child
}

// Start connects a new worker in this process to the role.
func (r Role) Start(t testing.TB, tr Transport, args ...any) (Side, *rig.Child) {
	t.Helper()
	return Listen(t, tr).Spawn(r, Args(args...))
}
