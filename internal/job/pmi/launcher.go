package pmi

import "context"

// A Launcher is one process's connection to whatever started its job.
type Launcher interface {
	// Place returns this process's rank, and the size of the job.
	Place() (rank, size int)

	// Put publishes value under a key that no rank has used. Nobody, not even this
	// rank, can count on seeing it before the next Barrier.
	Put(ctx context.Context, key string, value []byte) error

	// Get returns what the owner Put before the last Barrier.
	Get(ctx context.Context, owner int, key string) ([]byte, error)

	// Barrier waits for every rank, and makes what they have Put visible.
	Barrier(ctx context.Context) error

	// StandAside ends the use of Put, Get and Barrier. From then on another library
	// in this process, such as MPI, may talk to the launcher.
	StandAside(ctx context.Context) error

	// Blame says that this rank cannot go on because of another, whose exit the
	// launcher may well see later than this one's. It does not wait, and may come at any time.
	Blame(rank int)

	// Finalize says that this rank is ending in good order, and closes the connection.
	Finalize(ctx context.Context) error

	// Abort asks for the job to be ended with a status, and closes the connection.
	Abort(code int)

	// Close hangs up, which counts as failure unless Finalize came first.
	Close()
}

// JoinPMIx is set by package shmem/pmix, if the program imports it. It is not
// called directly because that would make every program link the C library.
var JoinPMIx func(ctx context.Context) (Launcher, error)
