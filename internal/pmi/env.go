package pmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
)

// The variables through which a launcher hands a process its place in a job.
const (
	envFD   = "PMI_FD"
	envRank = "PMI_RANK"
	envSize = "PMI_SIZE"
)

// Environ returns the variables for a process that inherits its socket as fd.
func Environ(fd, rank, size int) []string {
	return []string{
		envFD + "=" + strconv.Itoa(fd),
		envRank + "=" + strconv.Itoa(rank),
		envSize + "=" + strconv.Itoa(size),
	}
}

// ErrAlone means that no launcher started this process as one of several.
var ErrAlone = errors.New("no launcher")

var joined atomic.Bool

// Join connects to the launcher that started this process. A process has one
// socket, so it can join once.
func Join(ctx context.Context) (*Client, error) {
	if os.Getenv(envFD) == "" {
		return nil, withoutPMI()
	}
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
	if joined.Swap(true) {
		return nil, errors.New("this process has joined its launcher's job before, and can do so only once")
	}
	conn, err := inherit(fd)
	if err != nil {
		joined.Store(false)
		return nil, fmt.Errorf("%s=%d is not the launcher's socket; did a wrapper close it? %w", envFD, fd, err)
	}
	return NewClient(ctx, conn, rank, size)
}

func number(name string, lo, hi int) (int, error) {
	text := os.Getenv(name)
	n, err := strconv.Atoi(text)
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("%s=%q is not a number from %d to %d", name, text, lo, hi)
	}
	return n, nil
}

// withoutPMI tells a process that is on its own from one of several that cannot find each other.
func withoutPMI() error {
	const advice = "start it with `weft run -n N`, `srun --mpi=pmi2` or MPICH's `mpiexec`"
	openMPI := os.Getenv("OMPI_COMM_WORLD_SIZE")
	slurm := cmp.Or(os.Getenv("SLURM_STEP_NUM_TASKS"), os.Getenv("SLURM_NTASKS"))
	inSlurm := os.Getenv("SLURM_PROCID") != "" && slurm != ""
	switch size := os.Getenv(envSize); {
	case openMPI == "1":
	case openMPI != "":
		return fmt.Errorf("this is one of %s processes of Open MPI's mpirun, which offers no PMI-1: %s", openMPI, advice)
	case size != "" && size != "1", os.Getenv("PMI_PORT") != "":
		return fmt.Errorf("the launcher set no %s: %s, without -pmi-port", envFD, advice)
	case inSlurm && slurm == "1":
	case inSlurm:
		return fmt.Errorf("this Slurm job has %s tasks but no PMI-1: start it with `srun --mpi=pmi2`", slurm)
	case os.Getenv("PMIX_RANK") != "":
		return errors.New("the launcher offers PMIx but no PMI-1: " + advice)
	}
	return ErrAlone
}
