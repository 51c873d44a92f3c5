// Package launch runs the copies of a program on this host as one job, and
// serves them PMI-1.
package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// A Job describes what to run.
type Job struct {
	Size int      // how many copies
	Args []string // the program and its arguments
	Env  []string // added to this process's environment

	Stdin          *os.File  // for rank 0; the others read nothing
	Stdout, Stderr io.Writer // get whole lines, and the prompts of rank 0; nil discards
	Label          bool      // starts each line with its rank

	// BindTo, if set, keeps each rank on one such unit of those that this process
	// may use. Ranks take them in turn, and share them if there are too few.
	BindTo Unit

	// Signals are passed on to every process. See [Notify].
	Signals <-chan os.Signal

	// Grace is how long the other ranks have to end by themselves after one
	// has failed, and then again after being told to. What the ranks have started
	// has as long once they are all gone. Zero means DefaultGrace.
	Grace time.Duration

	// Prepare, if set, may change a rank's command before it starts.
	Prepare func(rank int, cmd *exec.Cmd)
}

// A Unit is a part of the processor to which a rank can be bound.
type Unit string

// The units, by the names that Open MPI gives them.
const (
	Core           Unit = "core"
	HardwareThread Unit = "hwthread"
)

// Echo is the time within which the repeat of a signal that ends programs counts as
// the same request. The command timeout, for one, signals its child and then its group.
const Echo = 500 * time.Millisecond

// DefaultGrace leaves the ranks of a shmem job time to report the one they lost.
const DefaultGrace = 3 * time.Second

// A Failure is the rank whose failure ended the job, or the launcher's own end by a signal.
type Failure struct {
	Rank   int // -1 for the launcher
	Status int // as a shell would give it: 128 plus the number of a signal
	how    string
}

func (f *Failure) Error() string {
	if f.Rank < 0 {
		return "a signal ended the job before all of its output was written"
	}
	return fmt.Sprintf("rank %d %s", f.Rank, f.how)
}
