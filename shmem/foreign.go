package shmem

import (
	"context"
	"errors"
	"os"
	"slices"
	"unsafe" // C code reads a bell as a plain word

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/clib/openshmem/hook"
)

// This file is what the OpenSHMEM library for C uses beyond the public API.
// Package hook documents it, and says why it takes any.

func init() {
	hook.JobOf = func(pe any) hook.Job { return foreignJob{pe.(*PE)} }
	hook.TeamOf = func(t any) hook.Team { return (*foreignTeam)(t.(*Team)) }
}

// channelForm carries the ids of a team that forms without a parent.
const channelForm channel = 255

type foreignJob struct{ pe *PE }

func (j foreignJob) Context() context.Context { return j.pe.ctx }

func (j foreignJob) DeviceAtomics() bool { return j.pe.deviceAtomics }

func (j foreignJob) Fail(why string) { j.pe.fail(j.pe.rank, why) }

func (j foreignJob) Leave(ctx context.Context, together bool) {
	// The process exits whatever the others and the launcher answer.
	if together {
		if _, err := j.pe.poolOverTree(ctx, nil); err != nil {
			return
		}
		for _, child := range j.pe.tree.children {
			_ = child.Flush(ctx)
		}
	}
	_ = j.pe.launcher.Finalize(ctx)
}

func (j foreignJob) Poll() { j.pe.poll() }

func (j foreignJob) PerCore() int { return j.pe.waiter.perCore }

func (j foreignJob) Spins() bool { return j.pe.waiter.spins }

func (j foreignJob) Share(file, size int) (m hook.Memory, err error) {
	pe, page := j.pe, os.Getpagesize()
	var problem error
	if file < 0 {
		problem = errors.New("it has no memory for the segment")
	}
	err = pe.world.collective(func() error {
		if err := pe.world.agree(call{op: opAlloc, size: 1, n: size}, problem); err != nil {
			return err
		}
		s, err := pe.addSegment(page+size, file)
		if err == nil {
			s.free = nil
			m = foreignMemory{pe.newArray(s, extent{page, size}, size, 1, 0)}
		}
		return err
	})
	return m, err
}

// Form passes the members' ids up a binary tree, and the whole list down again.
func (j foreignJob) Form(ranks []int, key uint32) (any, error) {
	pe, me := j.pe, slices.Index(ranks, j.pe.rank)
	ids, theirs := make([]teamID, len(ranks)), make([]teamID, len(ranks))
	ids[me] = teamID(pe.lastTeam.Add(1))
	send := func(to int) error {
		ep, err := pe.dial(ranks[to])
		if err == nil {
			err = ep.Send(pe.ctx, tag(teamID(key), channelForm, pe.rank), bytesOf(ids))
		}
		return pe.blame(ranks[to], err)
	}
	merge := func(from int) error {
		_, err := pe.worker.Recv(pe.ctx, weft.Match{Tag: tag(teamID(key), channelForm, ranks[from])}, bytesOf(theirs))
		BitOr(ids, theirs)
		return pe.blame(ranks[from], err)
	}
	children := func(f func(int) error) (err error) {
		for child := 2*me + 1; child < min(2*me+3, len(ranks)) && err == nil; child++ {
			err = f(child)
		}
		return err
	}
	err := children(merge)
	if parent := (me - 1) / 2; err == nil && me > 0 {
		if err = send(parent); err == nil {
			err = merge(parent)
		}
	}
	if err == nil {
		err = children(send)
	}
	if err != nil {
		return nil, err
	}
	members := make([]member, len(ranks))
	for i, rank := range ranks {
		members[i] = member{rank, ids[i]}
	}
	return newTeam(pe, members)
}

type foreignTeam Team

func (f *foreignTeam) Agree(purpose hook.Purpose, amount int) error {
	t := (*Team)(f)
	op := [...]operation{hook.Finalizing: opClose, hook.Allocating: opAlloc, hook.Freeing: opFree}[purpose]
	return t.collective(func() error { return t.agree(call{op: op, size: 1, n: amount}, nil) })
}

func (f *foreignTeam) Broadcast(root int, data []byte) error {
	t := (*Team)(f)
	return t.collective(func() error { return t.broadcast(root, data, true) })
}

func (f *foreignTeam) Collect(part []byte, room func(length int) []byte) error {
	t := (*Team)(f)
	return t.collective(func() error {
		_, err := t.collect(call{op: opCollect, size: 1}, part, len(part), room)
		return err
	})
}

func (f *foreignTeam) Gather(all []byte, starts []int, part []byte) error {
	t := (*Team)(f)
	return t.collective(func() error {
		if starts != nil {
			return t.fill(all, starts, part)
		}
		return t.gather(call{op: opGather, size: 1, n: len(all)}, all, blocksOf(len(part)), part)
	})
}

func (f *foreignTeam) Discard() {
	t := (*Team)(f)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.discard()
}

type foreignMemory struct{ a *array }

func (m foreignMemory) Arrays() (bytes, narrow, wide any) {
	return Array[byte]{a: m.a}, Array[uint32]{a: m.as(4)}, Array[uint64]{a: m.as(8)}
}

// as returns another array over the same memory, which must never be freed.
func (m foreignMemory) as(size int) *array {
	a := m.a
	return a.pe.newArray(a.segment, a.extent, a.n/size, size, a.id)
}

func (m foreignMemory) StartFetch(context any, rank, off int, op weft.Op, v uint64, old []byte) error {
	return m.start(context.(*Context), rank, off, len(old), func(remote *weft.Remote, off int) weft.Request {
		if len(old) == 4 {
			return weft.StartFetch(remote, off, op, uint32(v), &elementsOf[uint32](old)[0])
		}
		return weft.StartFetch(remote, off, op, v, &elementsOf[uint64](old)[0])
	})
}

func (m foreignMemory) StartCompareAndSwap(context any, rank, off int, want, v uint64, old []byte) error {
	return m.start(context.(*Context), rank, off, len(old), func(remote *weft.Remote, off int) weft.Request {
		if len(old) == 4 {
			return weft.StartCompareAndSwap(remote, off, uint32(want), uint32(v), &elementsOf[uint32](old)[0])
		}
		return weft.StartCompareAndSwap(remote, off, want, v, &elementsOf[uint64](old)[0])
	})
}

// start leaves an atomic on a word of the given size for the context to complete.
func (m foreignMemory) start(c *Context, rank, off, size int, atomic func(*weft.Remote, int) weft.Request) error {
	a := m.a
	w, err := a.window(rank, off, size)
	if err != nil {
		return err
	}
	remote := w.remote
	if a.segment.deviceKeys != nil && size == deviceWord {
		if remote, err = a.deviceRemote(w, rank); err != nil {
			return a.blame(rank, err)
		}
	}
	a.pe.order(rank)
	return a.pending(c).track(a.pe, rank, atomic(remote, a.offset(off)))
}

func (m foreignMemory) Await(ok func() bool) error { return m.a.await(ok) }

func (m foreignMemory) AwaitRung(ok func() bool) error {
	return m.a.pe.await(m.a.windows[m.a.pe.rank].Load().bell(), ok)
}

func (m foreignMemory) Bell(rank int) (word *uint32, quiet uint32) {
	return (*uint32)(unsafe.Pointer(m.a.windows[rank].Load().bell())), bellQuiet
}

func (m foreignMemory) Wake(rank int) error { return m.a.wake(m.a.windows[rank].Load(), rank) }
