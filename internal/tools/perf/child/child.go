// Package child runs parts of a program in processes of their own, each
// confined to one core if need be. The program starts itself again in a named
// role, and talks to that copy in JSON over its standard input and output. A
// child ends when its parent closes it or dies.
package child

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"time"
)

// The variables through which a parent instructs a child. They are not
// settings, so they stay clear of the WEFT_ prefix.
const (
	envRole    = "_WEFT_CHILD_ROLE"
	envProfile = "_WEFT_CHILD_CPUPROFILE"
)

// grace is how long a child may take to finish once it has been told to.
const grace = 10 * time.Second

var roles = map[string]func(context.Context, *Link) error{}

// Register names a role. Call it from an init function. The role's context ends
// when the parent hangs up, and its error becomes that of the parent's Recv.
func Register(role string, play func(context.Context, *Link) error) { roles[role] = play }

// Role returns the environment entry that makes this program play a role.
func Role(role string) string { return envRole + "=" + role }

// Main plays this process's role and exits, or returns at once if it has none.
// Call it first in main or TestMain.
func Main() {
	role, ok := os.LookupEnv(envRole)
	if !ok {
		return
	}
	// A terminal interrupts the whole process group; the parent ends us in order.
	signal.Ignore(os.Interrupt)
	link := newLink(os.Stdin, os.Stdout)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-link.ended
		cancel()
		time.Sleep(grace)
		os.Exit(1)
	}()
	if err := play(ctx, role, link); err != nil && ctx.Err() == nil {
		_ = link.write(envelope{Error: err.Error()}) // The exit status tells a parent that cannot read this.
		os.Exit(1)
	}
	os.Exit(0)
}

func play(ctx context.Context, role string, link *Link) error {
	run, ok := roles[role]
	if !ok {
		return fmt.Errorf("this program has no role %q", role)
	}
	if path := os.Getenv(envProfile); path != "" {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return run(ctx, link)
}
