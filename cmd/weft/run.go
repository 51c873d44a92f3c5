package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/job/pmi"
)

func newRunCommand() *cobra.Command {
	var job launch.Job
	binding := oneOf("none", string(launch.Core), string(launch.HardwareThread))
	cmd := &cobra.Command{
		Use:   "run -n N PROG [ARG...]",
		Short: "Start a shmem job on this host",
		Long: `Run starts N copies of a program on this host, as the PEs of one shmem job.
On a cluster, use "srun --mpi=pmi2" or MPICH's "mpiexec" instead.

Rank 0 gets standard input and the terminal, and its prompts are shown. Lines of output
stay whole. Signals are passed on, and a second interrupt kills the job. When a rank
fails, the others have three seconds to end by themselves, and three more after SIGTERM.
What the ranks have started has as long after the last of them has ended: no process of
the job outlives this command.

The exit status is that of the rank that failed, or 128+N if signal N ended it.`,
		Example: `  weft run -n 4 ./program --its-own-flag
  weft run -n 4 --label --bind-to core ./program`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case !cmd.Flags().Changed("processes"):
				return usagef("-n is missing: say how many processes to start")
			case job.Size < 1 || job.Size > pmi.MaxSize:
				return usagef("-n %d: want a number from 1 to %d", job.Size, pmi.MaxSize)
			case len(args) == 0:
				return usagef("no program to run")
			}
			if unit := binding.String(); unit != "none" {
				job.BindTo = launch.Unit(unit)
			}
			signals, stop := launch.Notify()
			defer stop()
			job.Args, job.Signals = args, signals
			job.Stdin, job.Stdout, job.Stderr = os.Stdin, cmd.OutOrStdout(), cmd.ErrOrStderr()
			// An interrupt goes to the ranks, which may want to finish something first.
			err := launch.Run(context.WithoutCancel(cmd.Context()), job)
			if failure, ok := errors.AsType[*launch.Failure](err); ok {
				printUnlessBlocked(cmd, failure)
				return exitStatus(failure.Status)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // What follows the program is the program's.
	flags.VarP((*countFlag)(&job.Size), "processes", "n", "how many copies to start; -np is the same")
	flags.BoolVarP(&job.Label, "label", "l", false, "start each line of output with its rank")
	binding.addTo(cmd, "bind-to", "keep each rank on one of these, in turn (Linux only)")
	return cmd
}

// respellCount turns the -np of other launchers into -n, since pflag would read it as
// -n with the value p. It leaves the program's own arguments alone.
func respellCount(args []string) []string {
	if len(args) == 0 || args[0] != "run" {
		return args
	}
	args = slices.Clone(args)
	for i := 1; i < len(args) && strings.HasPrefix(args[i], "-") && args[i] != "--"; i++ {
		if name, _, _ := strings.Cut(args[i], "="); name == "-np" || name == "--np" {
			args[i] = "-n" + args[i][len(name):]
		}
		if slices.Contains([]string{"-n", "-ln", "--processes", "--bind-to"}, args[i]) {
			i++ // The flag's value follows.
		}
	}
	return args
}

// printUnlessBlocked reports a failure, but does not let a standard error that
// nobody reads keep the command from ending on a signal.
func printUnlessBlocked(cmd *cobra.Command, failure error) {
	printed := make(chan struct{})
	go func() {
		cmd.PrintErrln("weft:", failure)
		close(printed)
	}()
	select {
	case <-printed:
	case <-cmd.Context().Done():
		select {
		case <-printed:
		case <-time.After(time.Second):
		}
	}
}
