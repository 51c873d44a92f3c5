//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"runtime/cgo"
	"unsafe" // everything that C passes is a pointer and a length

	"github.com/weft-hpc/weft/internal/clib/openshmem/hook"
	"github.com/weft-hpc/weft/shmem"
)

func teamOf(h C.handle) *shmem.Team { return cgo.Handle(h).Value().(*shmem.Team) }

// bridge_split leaves the handle alone on a PE that stays out.
//
//export bridge_split
func bridge_split(parent C.handle, color, key C.int, out *C.handle) *C.char {
	team, err := teamOf(parent).Split(int(color), int(key))
	if team != nil {
		*out = handleOf(team)
	}
	return explain(err)
}

//export bridge_form
func bridge_form(ranks *C.int, size C.int, key C.uint32_t, out *C.handle) *C.char {
	var members []int
	for _, rank := range unsafe.Slice(ranks, size) {
		members = append(members, int(rank))
	}
	team, err := job.Form(members, uint32(key))
	*out = handleOf(team)
	return explain(err)
}

// bridge_members returns the team's size. Unless ranks is NULL, it stores the members there.
//
//export bridge_members
func bridge_members(h C.handle, ranks *C.int) C.int {
	team := teamOf(h)
	for i := 0; i < team.Size() && ranks != nil; i++ {
		unsafe.Slice(ranks, team.Size())[i] = C.int(team.WorldRank(i))
	}
	return C.int(team.Size())
}

//export bridge_close
func bridge_close(h C.handle) *C.char {
	defer cgo.Handle(h).Delete()
	return explain(teamOf(h).Close())
}

//export bridge_sync
func bridge_sync(h C.handle) *C.char { return explain(teamOf(h).Sync()) }

//export bridge_discard
func bridge_discard(h C.handle) {
	hook.TeamOf(teamOf(h)).Discard()
	cgo.Handle(h).Delete()
}

//export bridge_agree
func bridge_agree(h C.handle, purpose C.int, amount C.size_t) *C.char {
	return explain(hook.TeamOf(teamOf(h)).Agree(hook.Purpose(purpose), int(amount)))
}

//export bridge_broadcast
func bridge_broadcast(h C.handle, root C.int, data unsafe.Pointer, n C.size_t) *C.char {
	return explain(hook.TeamOf(teamOf(h)).Broadcast(int(root), bytesAt(data, n)))
}

// bridge_collect takes where each member's part starts and the last one ends, or NULL if they have yet to say.
//
//export bridge_collect
func bridge_collect(h C.handle, dest, source unsafe.Pointer, n C.size_t, known *C.size_t) *C.char {
	t := teamOf(h)
	if known == nil {
		return explain(hook.TeamOf(t).Collect(bytesAt(source, n), func(length int) []byte { return bytesAt(dest, C.size_t(length)) }))
	}
	starts := unsafe.Slice((*int)(unsafe.Pointer(known)), t.Size()+1)
	return explain(hook.TeamOf(t).Gather(bytesAt(dest, C.size_t(starts[t.Size()])), starts, bytesAt(source, n)))
}

//export bridge_fcollect
func bridge_fcollect(h C.handle, dest, source unsafe.Pointer, n C.size_t) *C.char {
	t := teamOf(h)
	return explain(hook.TeamOf(t).Gather(bytesAt(dest, n*C.size_t(t.Size())), nil, bytesAt(source, n)))
}

//export bridge_alltoall
func bridge_alltoall(h C.handle, dest, source unsafe.Pointer, n C.size_t) *C.char {
	return explain(shmem.AllToAll(teamOf(h), bytesAt(dest, n), bytesAt(source, n)))
}

// bridge_fold needs only the size of an element, since C does the arithmetic.
//
//export bridge_fold
func bridge_fold(h C.handle, kind C.enum_fold, data unsafe.Pointer, count, size C.size_t, combine *C.combiner) *C.char {
	bySize := [...]func(*shmem.Team, C.enum_fold, unsafe.Pointer, int, *C.combiner) error{
		1: fold[uint8], 2: fold[uint16], 4: fold[uint32], 8: fold[uint64], 16: fold[[2]uint64],
	}
	return explain(bySize[size](teamOf(h), kind, data, int(count), combine))
}

func fold[T any](team *shmem.Team, kind C.enum_fold, data unsafe.Pointer, count int, combiner *C.combiner) error {
	elements := unsafe.Slice((*T)(data), count)
	combine := func(dst, src []T) {
		into, from := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
		C.call_combiner(combiner, into, from, C.size_t(uintptr(len(dst))*unsafe.Sizeof(dst[0])))
	}
	switch kind {
	case C.fold_inscan:
		return shmem.Scan(team, elements, combine)
	case C.fold_exscan:
		return shmem.ExclusiveScan(team, elements, combine)
	}
	return shmem.Reduce(team, elements, combine)
}
