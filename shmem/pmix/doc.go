// Package pmix lets [github.com/weft-hpc/weft/shmem.Init] join a job that was
// started by Open MPI's mpirun or by `srun --mpi=pmix`. Import it for that effect:
//
//	import _ "github.com/weft-hpc/weft/shmem/pmix"
//
// It needs no cgo. Under such a launcher, and only then, it loads libpmix.so.2: the
// one that mpirun was installed with, or else the one that the system's loader finds.
// A program that imports it is linked dynamically against the C library, which is
// why package shmem does not. It works on Linux, on amd64 and arm64, and has no
// effect elsewhere.
package pmix
