// Command weft measures, inspects and tunes weft on this host, and builds and starts shmem jobs.
//
// Run "weft help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

func main() {
	child.Main()
	root := newRootCommand()
	root.SetArgs(respellCount(os.Args[1:]))
	os.Exit(execute(interruptible(), root))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "weft",
		Short: "Messages, one-sided memory and atomics over shared memory, RDMA and TCP",
		Long: `Weft measures, inspects and tunes the weft library on this host, and builds and starts shmem jobs.
It reads the same WEFT_ variables as the library; "weft info" lists them.

Exit status: 0 on success, 1 on failure, 2 for bad usage, 128+N after signal N.`,
		Example: `  weft info                    which transports work here, and why not
  weft perf                    latency, rate and bandwidth on this host
  weft run -n 4 ./program      a shmem job of four processes
  weft cc -o program file.c    an OpenSHMEM program in C`,
		Version:       describeVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("weft {{.Version}}\n")
	root.AddCommand(newCCCommand(), newInfoCommand(), newPerfCommand(), newRunCommand(), newTuneCommand())
	for _, cmd := range root.Commands() {
		widenSwitches(cmd)
	}
	return root
}

// execute runs the command line and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	// Whatever fails before a command starts is a mistake in the command line.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if stop, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		number, _ := stop.Signal.(syscall.Signal)
		return 128 + int(number)
	}
	root.PrintErrln("weft:", strings.TrimPrefix(strings.TrimSpace(err.Error()), "weft: "))
	if _, usage := errors.AsType[usageError](err); usage || !started {
		root.PrintErrf("Run \"%s --help\" for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// interruptible returns a context that the first SIGINT or SIGTERM ends. A
// later one ends the process.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		s := <-signals
		cancel(interrupted{s})
		time.Sleep(launch.Echo)
		signal.Stop(signals)
	}()
	return ctx
}

// interrupted is the cause of a context that a signal ended.
type interrupted struct{ os.Signal }

func (i interrupted) Error() string { return i.String() }

// An exitStatus ends the command without a message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
