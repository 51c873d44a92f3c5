package pmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// The variables through which a launcher hands a process its place in a job.
const (
	envFD   = "PMI_FD"
	envRank = "PMI_RANK"
	envSize = "PMI_SIZE"

	envPMIxRank = "PMIX_RANK"
)

// Environ returns the variables for a process that inherits its socket as fd.
func Environ(fd, rank, size int) []string {
	return []string{
		envFD + "=" + strconv.Itoa(fd),
		envRank + "=" + strconv.Itoa(rank),
		envSize + "=" + strconv.Itoa(size),
		envJoined + "=" + notYet,
	}
}

// ErrAlone means that no launcher started this process as one of several.
var ErrAlone = errors.New("no launcher")

// envJoined tells the programs that a member of a job starts that the place which
// their environment describes is taken. Removing the launcher's variables instead
// would hide them from the member itself. The name lies outside weft's settings.
const envJoined = "_WEFT_JOINED"

// notYet is the value of envJoined that weft's own launcher sets.
const notYet = "no"

var joined atomic.Bool

// Join connects to the launcher that started this process, which a process can do
// once. cfg gives the secret for a job that has no launcher but RANK and WORLD_SIZE.
func Join(ctx context.Context, cfg weft.Config) (Launcher, error) {
	if joined.Load() {
		return nil, errJoined
	}
	connect, err := findLauncher(cfg)
	if err != nil {
		return nil, err
	}
	if joined.Swap(true) {
		return nil, errJoined
	}
	launcher, err := connect(ctx)
	if err != nil {
		joined.Store(false)
		return nil, err
	}
	if err := os.Setenv(envJoined, placeInEnvironment()); err != nil {
		launcher.Close()
		return nil, err
	}
	return launcher, nil
}

var errJoined = errors.New("this process has joined its launcher's job before, and can do so only once")

// placeInEnvironment differs between any two processes that launchers started.
func placeInEnvironment() string {
	var values []string
	for _, name := range []string{
		envFD, envRank, envSize, "PMI_PORT", envPMIxRank, "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID",
		envWorldRank, envWorldSize, envMasterAddr, envMasterPort,
	} {
		values = append(values, config.Env(name))
	}
	return strings.Join(values, ",")
}

// findLauncher reads the environment, and returns the way to join the job that it describes.
func findLauncher(cfg weft.Config) (func(context.Context) (Launcher, error), error) {
	fd, err := config.ParseInt(config.Env(envFD))
	hasSocket := err == nil && handedDown(fd)
	ranked := config.Env(envWorldRank) != "" && config.Env(envMasterAddr) != "" && config.Env(envWorldSize) != ""
	// torchrun passes on the variables of the launcher that started it, which describe its own place.
	inTorchrun := ranked && config.Env("TORCHELASTIC_RUN_ID") != ""
	switch {
	case hasSocket && (!inTorchrun || config.Env(envJoined) == notYet):
		return joinInherited, nil
	case config.Env(envJoined) == placeInEnvironment():
		return nil, ErrAlone
	case ranked && several(config.Env(envWorldSize)):
		// These come before the rest, since they are often set inside another launcher's task.
		r, err := rendezvousFromEnvironment(cfg)
		return r.join, err
	case inTorchrun:
		return nil, ErrAlone
	case config.Env(envFD) != "":
		return joinInherited, nil
	}
	const advice = "start it with `weft run -n N`, `srun --mpi=pmi2` or MPICH's `mpiexec`"
	openMPI, slurm := config.Env("OMPI_COMM_WORLD_SIZE"), ""
	if config.Env("SLURM_PROCID") != "" {
		slurm = config.Env("SLURM_STEP_NUM_TASKS") // SLURM_NTASKS describes the allocation.
	}
	offersPMIx := openMPI != "" || config.Env(envPMIxRank) != ""
	switch {
	case offersPMIx && cmp.Or(openMPI, slurm) == "1":
	case offersPMIx && JoinPMIx != nil:
		return JoinPMIx, nil
	case offersPMIx:
		return nil, errors.New("the launcher speaks PMIx, as Open MPI's mpirun and `srun --mpi=pmix` do: " +
			`add import _ "github.com/weft-hpc/weft/shmem/pmix" to the program, or ` + advice)
	case several(config.Env(envSize)), config.Env("PMI_PORT") != "":
		return nil, fmt.Errorf("the launcher set no %s: %s, without -pmi-port", envFD, advice)
	case several(slurm):
		return nil, fmt.Errorf("this Slurm job has %s tasks but no PMI: start it with `srun --mpi=pmi2`", slurm)
	case several(config.Env(envWorldSize)) && config.Env(envWorldRank)+config.Env(envMasterAddr) != "":
		return nil, fmt.Errorf("%s is %s, but the processes cannot find each other without both %s and %s",
			envWorldSize, config.Env(envWorldSize), envWorldRank, envMasterAddr)
	}
	return nil, ErrAlone
}

// several reports whether a variable for the size of a job is set to anything but one.
func several(size string) bool {
	n, _ := config.ParseInt(size)
	return size != "" && n != 1
}

func joinInherited(ctx context.Context) (Launcher, error) {
	size, err := number(envSize, 1, MaxSize)
	if err != nil {
		return nil, err
	}
	rank, err := number(envRank, 0, size-1)
	if err != nil {
		return nil, err
	}
	fd, err := number(envFD, 0, 1<<30)
	if err != nil {
		return nil, err
	}
	conn, err := inherit(fd)
	if err != nil {
		return nil, fmt.Errorf("%s=%d is not the launcher's socket; did a wrapper close it? %w", envFD, fd, err)
	}
	client, err := NewClient(ctx, conn, rank, size)
	if err != nil {
		return nil, err
	}
	return inherited{client}, nil
}

// An inherited is the Launcher whose socket this process was started with.
type inherited struct{ *Client }

// Blame sends a request that only weft's own launcher knows. It has no reply, since an
// MPI library may be waiting for one of its own on the same socket.
func (c inherited) Blame(rank int) {
	if rank != c.rank && strings.HasPrefix(c.name, storePrefix) {
		// Without it, only the job's exit status is less telling.
		_, _ = fmt.Fprintf(c.conn, "cmd=blame rank=%d\n", rank)
	}
}

// Finalize finds the connection closed if MPI_Finalize has come first, which is as good.
func (c inherited) Finalize(ctx context.Context) error {
	if c.Client.Finalize(ctx) != nil {
		return ctx.Err()
	}
	return nil
}

func number(name string, lo, hi int) (int, error) {
	text := config.Env(name)
	n, err := config.ParseInt(text)
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("%s=%q is not a number from %d to %d", name, text, lo, hi)
	}
	return n, nil
}
