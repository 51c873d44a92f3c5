// Package shmem is OpenSHMEM's model for Go. A job is several copies of one
// program, called PEs (processing elements), which allocate arrays together and
// then read and write each other's copies without the owner's help.
//
// Start a job with `weft run -n N PROG`, Slurm's `srun`, an MPI launcher or as a
// Kubernetes job, and join it with [Init]. [Run] runs a whole job inside one
// process, which suits tests.
//
// # Ordering
//
// The rules are those of OpenSHMEM 1.5. A put or an [Update] returns once its
// source may be reused, which may be before it has taken effect, and two of
// them may take effect in either order. [PE.Fence] orders those that go to the
// same PE, [PE.Quiet] completes all, and [PE.Barrier] completes them and waits
// for every PE. Gets and the atomics that return a value are complete when they
// return.
//
// Atomics of one width on an element are atomic against each other, from any PE.
// Puts, gets and plain access through [Array.Local] are not atomic.
//
// # Collective calls
//
// Every member of a team makes its collective calls in the same order. Those of
// [PE.World] include [Alloc], [Array.Free], [NewLock], [Lock.Free], [PE.Barrier]
// and [PE.Close]. If the members make different calls, or one passes a bad
// argument, all of them get an error that says so and the job can go on. A
// repeated [Broadcast] may put that error off until a later call, and between
// hosts it then ends the job.
//
// # Failure
//
// A job does not outlive any of its PEs. When one is lost, every call on the
// others, including those that are waiting, returns an error that names its rank
// and matches [weft.ErrPeerLost]. Using what was closed or freed gives an error
// that matches [weft.ErrClosed], and a bad rank or index one that matches
// [weft.ErrAccess].
//
// Everything here is safe for concurrent use. Indices and lengths count
// elements, and ranks given to an array are those of the world.
package shmem
