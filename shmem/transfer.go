package shmem

import (
	"errors"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
)

// Put copies src to a rank's copy, from index i on. When it returns src may be
// reused, but the data may not have arrived: see [PE.Fence] and [PE.Quiet].
func (a Array[T]) Put(rank, i int, src []T) error {
	// For one element, every call saved is a large part of the time.
	if w := a.a.opened(rank, i, 1); w != nil && w.base != nil && len(src) == 1 && w.bell().Load() == bellQuiet {
		p, v := (*T)(a.a.address(w, i)), src[0]
		if a.a.pe.ctx.Err() == nil {
			cpu.RaceRelease()
			*p = v
			return nil
		}
	}
	return a.putAny(rank, i, src, false)
}

// putAny is told whether the caller is about to send more to that rank.
func (a Array[T]) putAny(rank, i int, src []T, followed bool) error {
	w, err := a.a.window(rank, i, len(src))
	switch {
	case err != nil:
	case w.base == nil:
		err = a.a.put(a.c, w, rank, i, bytesOf(src), followed)
	default:
		cpu.RaceRelease()
		copy(a.through(w, i, len(src)), src)
		err = a.a.changed(w, rank)
	}
	if err != nil {
		return a.a.unanswered(a.c, "Put", err)
	}
	return nil
}

func (a *array) put(c *Context, w *window, rank, i int, src []byte, followed bool) (err error) {
	a.pe.order(rank)
	t, off := a.pending(c).target(a.pe, rank), a.offset(i)
	if t.hasty.Load() && t.hasty.Swap(false) {
		followed = true
	}
	// The worker holds back only short puts. Up to this length, copying costs tcp less than one more packet.
	const longestHeld = 32 << 10
	if followed && (len(src) <= choose.SmallSend || len(src) <= longestHeld && w.ep.Transport() == "tcp") {
		for done := 0; done < len(src) && err == nil; done += choose.SmallSend {
			err = a.pe.wait(w.remote.StartPut(off+done, weft.Bytes(src[done:min(done+choose.SmallSend, len(src))]), weft.More))
		}
	} else {
		err = a.pe.wait(w.remote.StartPut(off, weft.Bytes(src)))
	}
	return a.sent(c, w, rank, err)
}

// get reads through an endpoint.
func (a *array) get(w *window, i int, dst []byte) error {
	return a.pe.wait(w.remote.StartGet(a.offset(i), weft.Bytes(dst)))
}

// Get fills dst from a rank's copy, from index i on, and returns when it has.
func (a Array[T]) Get(rank, i int, dst []T) error {
	w, err := a.a.window(rank, i, len(dst))
	switch {
	case err != nil:
	case w.base == nil:
		err = a.a.blame(rank, a.a.get(w, i, bytesOf(dst)))
	default:
		cpu.CopyShared(bytesOf(dst), bytesOf(a.through(w, i, len(dst))))
		cpu.RaceAcquire()
		err = a.a.read(w, rank)
		a.a.pe.looked(rank)
	}
	return named("Get", err)
}

// StartPut is [Array.Put] that does not wait for src to be read. Leave src
// unchanged until the next [PE.Quiet] or barrier has returned.
func (a Array[T]) StartPut(rank, i int, src []T) error {
	w, err := a.a.window(rank, i, len(src))
	if err != nil {
		return a.a.unanswered(a.c, "StartPut", err)
	}
	if w.base != nil {
		return a.Put(rank, i, src)
	}
	a.a.pe.order(rank)
	err = a.a.pending(a.c).track(a.a.pe, rank, w.remote.StartPut(a.a.offset(i), weft.Bytes(bytesOf(src))))
	return a.a.unanswered(a.c, "StartPut", a.a.sent(a.c, w, rank, err))
}

// StartGet is [Array.Get] that does not wait. Leave dst alone until the next
// [PE.Quiet] or barrier has returned, when it holds the data.
func (a Array[T]) StartGet(rank, i int, dst []T) error {
	w, err := a.a.window(rank, i, len(dst))
	switch {
	case err != nil:
	case w.base == nil:
		err = a.a.pending(a.c).track(a.a.pe, rank, w.remote.StartGet(a.a.offset(i), weft.Bytes(bytesOf(dst))))
	default:
		err = errors.Unwrap(a.Get(rank, i, dst))
	}
	return a.a.unanswered(a.c, "StartGet", err)
}

// PutSignal is [Array.Put] followed by an [Update] of element j of sig on the same
// rank, which takes effect only after the data has arrived. The target can wait
// for it with [WaitUntil] and then read the data. Use [weft.Swap] to set the
// signal and [weft.Add] to count. If any argument is bad, nothing is written.
// Both writes belong to the context of a.
func (a Array[T]) PutSignal(rank, i int, src []T, sig Array[uint64], j int, op weft.Op, v uint64) error {
	w, err := a.a.window(rank, i, len(src))
	if err == nil {
		_, err = sig.a.atomicWindow(rank, j, op)
	}
	if err == nil && sig.a.pe != a.a.pe {
		err = errors.New("the signal array belongs to another PE")
	}
	if err != nil {
		return a.a.unanswered(a.c, "PutSignal", err)
	}
	if err := a.putAny(rank, i, src, true); err != nil {
		return err
	}
	if w.base == nil {
		w.ep.Fence()
		a.a.pe.peers[rank].urgent.Store(true)
	}
	cpu.StoreFence()
	if err := Update(sig.In(a.c), rank, j, op, v); err != nil {
		return err
	}
	if w.base == nil && sig.a.onDevice {
		// A device's atomic wakes nobody, and somebody is likely to be waiting for this one.
		w.ep.Fence()
		a.a.pe.sendWake(rank)
	}
	return nil
}
