// Package hook gives the OpenSHMEM library the few things that it needs of package
// shmem and that Go programs do not. Package shmem sets the variables. Its types
// appear as any, because naming them here would be an import cycle.
package hook

import (
	"context"

	"github.com/weft-hpc/weft"
)

var (
	// JobOf takes a *shmem.PE.
	JobOf func(pe any) Job

	// TeamOf takes a *shmem.Team.
	TeamOf func(team any) Team
)

// A Job is the inside of a PE.
type Job interface {
	// Context ends with the job, and its cause says why.
	Context() context.Context

	// DeviceAtomics reports whether atomics that change a word of 8 bytes must be left
	// to package shmem, even on mapped memory and on this PE's own.
	DeviceAtomics() bool

	// Fail ends the job. The error of every PE then ends with why.
	Fail(why string)

	// Leave tells the launcher that this process is about to exit in good order.
	// With together, it first waits for every other PE to get this far.
	Leave(ctx context.Context, together bool)

	// Form returns the *shmem.Team of the given ranks, which alone call it. Teams
	// that form at the same time and share members need different keys.
	Form(ranks []int, key uint32) (any, error)

	// Poll serves the transports once.
	Poll()

	// PerCore returns the most PEs on a core of this machine, if they are evenly spread.
	PerCore() int

	// Spins reports whether a PE may keep its core for a while when it waits.
	Spins() bool

	// Share is collective, and makes a memfd symmetric for good. The file holds two
	// unused pages, and then size bytes in whole pages. If any PE passes a negative
	// descriptor or lacks memory, it fails on all.
	Share(file, size int) (Memory, error)
}

// A Purpose is what PEs have to agree that they are doing.
type Purpose int

// The values are those of enum purpose in C.
const (
	Finalizing Purpose = iota + 1
	Allocating
	Freeing
)

// A Team is the inside of a team. All but Discard are collective.
type Team interface {
	// Agree is a barrier that fails unless all pass the same.
	Agree(purpose Purpose, amount int) error

	// Broadcast runs ahead even the first time, since a mismatch ends a C program anyway.
	Broadcast(root int, data []byte) error

	// Collect puts the members' parts one after another in the memory that room returns.
	Collect(part []byte, room func(length int) []byte) error

	// Gather puts each member's part at its start in all. With nil starts, the parts are all as long.
	Gather(all []byte, starts []int, part []byte) error

	// Discard frees a team in which no member will make another call, nor is making one.
	Discard()
}

// Memory is the inside of a symmetric array. A context is a *shmem.Context.
type Memory interface {
	// Arrays returns the memory as a shmem.Array of byte, of uint32 and of uint64.
	Arrays() (bytes, narrow, wide any)

	// StartFetch starts an atomic on the word at an offset of a rank's copy. The
	// word is as long as old, which holds its former value once the context is quiet.
	// The rank's copy must not be mapped, or a later store could pass any fence.
	StartFetch(context any, rank, off int, op weft.Op, v uint64, old []byte) error

	// StartCompareAndSwap is the like for a compare-and-swap.
	StartCompareAndSwap(context any, rank, off int, want, v uint64, old []byte) error

	// Await returns once ok is true, which a write to this PE's copy makes it.
	Await(ok func() bool) error

	// AwaitRung is Await for a write through a mapping that is sure to be followed
	// by a look at the Bell. It costs no processor time, however long it waits.
	AwaitRung(ok func() bool) error

	// Bell returns a word to look at after a store to a rank's mapped copy. Unless
	// it holds quiet, Wake must be called.
	Bell(rank int) (word *uint32, quiet uint32)
	Wake(rank int) error
}
