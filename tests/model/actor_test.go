package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"syscall"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// An actor runs one part of an operation.
type actor struct {
	*node
	*rand.Rand
	ctx  context.Context // its end means that something hangs
	part part
}

// noLink stands for the link of a call that concerns only the worker.
const noLink link = -1

// Helper makes an actor a testbed.T.
func (*actor) Helper() {}

// Errorf records a fault.
func (a *actor) Errorf(format string, args ...any) {
	a.fault("%s: %s", a.part.name, fmt.Sprintf(format, args...))
}

// Fatalf records a fault and ends the part.
func (a *actor) Fatalf(format string, args ...any) {
	a.Errorf(format, args...)
	runtime.Goexit()
}

// doomed reports whether this round's disturbance ends the link.
func (a *actor) doomed(l link) bool {
	if l == noLink {
		return a.round.disturbance.closes[a.Index]
	}
	return a.round.disturbance.ends[end{a.Index, l}] != nil
}

// ok reports whether a call on the link succeeded. It ends the part with a fault
// if the disturbance does not explain the error.
func (a *actor) ok(l link, err error) bool {
	if err == nil {
		return true
	}
	if d := a.round.disturbance; a.doomed(l) {
		// A peer that closes cancels what is unfinished, and revokes its regions.
		reasons := []error{d.ends[end{a.Index, l}]}
		if errors.Is(reasons[0], io.EOF) {
			reasons = append(reasons, weft.ErrCanceled, weft.ErrNotRun, syscall.EPIPE)
		}
		if d.closes[l.peerOf(a.Index)] {
			reasons = append(reasons, weft.ErrAccess)
		}
		if d.closes[a.Index] {
			reasons = append(reasons, weft.ErrClosed)
		}
		for _, reason := range reasons {
			if errors.Is(err, reason) {
				a.note(func(r *report) { r.CutShort++ })
				return false
			}
		}
	}
	a.Fatalf("on link %d: %v", l, err)
	return false
}

// must is ok for a part that has nothing more to do once its link has ended.
func (a *actor) must(l link, err error) {
	if !a.ok(l, err) {
		runtime.Goexit()
	}
}

// patience returns the part's context or, for a hasty call, one that is cancelled
// within moments.
func (a *actor) patience(hasty bool) context.Context {
	if !hasty {
		return a.ctx
	}
	ctx, cancel := context.WithCancel(a.ctx)
	a.afterRound(cancel)
	if oneIn(a.Rand, 3) {
		cancel()
	} else {
		time.AfterFunc(testbed.Spread(a.Rand, 2*time.Millisecond), cancel)
	}
	return ctx
}

// gaveUp reports whether a call ended because its hasty context did.
func (a *actor) gaveUp(err error) bool {
	cancelled := errors.Is(err, context.Canceled)
	if cancelled {
		a.note(func(r *report) { r.Cancelled++ })
	}
	return cancelled
}

// wait ends a request in one of the ways that there are.
func (a *actor) wait(ctx context.Context, r weft.Request) (weft.Status, error) {
	switch a.IntN(7) {
	case 0:
		select {
		case <-r.Done():
		case <-ctx.Done():
		}
	case 1:
		if i, status, err := weft.WaitAny(ctx, weft.Request{}, r); i >= 0 {
			return status, err
		}
	case 2:
		r.Ready()
	case 3:
		defer context.AfterFunc(ctx, r.Cancel)()
		return r.Wait(a.ctx)
	case 4:
		defer context.AfterFunc(ctx, r.Cancel)()
		q, out := a.w.NewQueue(), make([]weft.Completion, 1)
		defer q.Close()
		q.Add(r, 0)
		if _, err := q.Wait(a.ctx, out); err != nil {
			a.Fatalf("a queue gave no completion: %v", err)
		}
		return out[0].Status, out[0].Err
	}
	return r.Wait(ctx)
}

// dawdle sometimes lets the other parts get ahead.
func (a *actor) dawdle() {
	if oneIn(a.Rand, 6) {
		time.Sleep(testbed.Spread(a.Rand, 2*time.Millisecond))
	}
}

func (a *actor) flags() weft.Flag {
	return pick(a.Rand, 0, 0, 0, weft.Sync, weft.More, weft.FreeSoon, weft.More|weft.Sync)
}

// tag returns a tag that only this operation uses. Bit 31 of n is for say and hear.
func (a *actor) tag(n uint32) weft.Tag { return weft.Tag(a.part.op)<<32 | weft.Tag(n) }

const controlTag = 1 << 31

// say sends a short message to the operation's part at the other end of the link.
func (a *actor) say(l link, text []byte) bool {
	return a.ok(l, a.endpoints[l].Send(a.ctx, a.tag(controlTag), text))
}

// hear receives what the other end said next, unless the link ends first.
func (a *actor) hear(l link) ([]byte, bool) {
	buf := make([]byte, 4096)
	n, err := a.endpoints[l].Recv(a.ctx, a.tag(controlTag), buf)
	return buf[:n], a.ok(l, err)
}

// promise says that something was sent without an error. Then the part at the other
// end must call deliver with the same name, unless the link ends otherwise than by
// this node's Close.
func (a *actor) promise(l link, name string) {
	if there := a.round.disturbance.ends[end{l.peerOf(a.Index), l}]; there == nil || errors.Is(there, io.EOF) {
		a.note(func(r *report) { r.Promised = append(r.Promised, a.parcel(l, name)) })
	}
}

func (a *actor) deliver(l link, name string) {
	a.note(func(r *report) { r.Delivered = append(r.Delivered, a.parcel(l, name)) })
}

func (a *actor) parcel(l link, name string) string {
	return fmt.Sprintf("%s of operation %d on link %d", name, a.part.op, l)
}

// region returns a zeroed region of any kind, which lasts until the round ends.
func (a *actor) region(size int, access weft.Access) *weft.Region {
	var memory []byte
	switch a.IntN(3) {
	case 0:
		return a.alloc(size, access)
	case 1:
		memory = a.alloc(64+size, 0).Bytes()[64:]
	default:
		memory = make([]byte, size, max(size, 16)) // aligned for any atomic
	}
	return a.keep(a.w.Register(memory, access))
}

func (a *actor) alloc(size int, access weft.Access) *weft.Region {
	return a.keep(a.w.Alloc(size, access))
}

func (a *actor) keep(r *weft.Region, err error) *weft.Region {
	a.must(noLink, err)
	a.afterRound(func() { r.Close() })
	return r
}

// open opens the key that the other end says.
func (a *actor) open(l link) *weft.Remote {
	key, ok := a.hear(l)
	if !ok {
		runtime.Goexit()
	}
	r, err := a.endpoints[l].Open(a.ctx, key)
	a.must(l, err)
	a.afterRound(func() { r.Close() })
	return r
}
