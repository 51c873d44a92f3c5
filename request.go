package weft

import (
	"context"
	"unsafe" // so that WaitAll and WaitAny need not copy their requests

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Flag qualifies an operation that does not block.
type Flag uint8

const (
	// Sync completes a send only once a receive has matched it, and a put only
	// once it has taken effect.
	Sync Flag = 1 << iota
	// More says that more operations follow, and favours throughput. The operation may wait
	// for the next one without More, or for a call that waits, but for about a millisecond at most.
	More
	// FreeSoon favours getting the buffer back over latency.
	FreeSoon
)

func combine(flags []Flag) choose.Flags {
	var all Flag
	for _, f := range flags {
		all |= f
	}
	return choose.Flags(all & (Sync | More | FreeSoon))
}

// A Request is an operation that has started. It advances whether or not anyone
// waits; a dropped Request still runs and leaks nothing. It is a small value, and
// the zero Request is an ended one.
type Request struct{ r progress.Request }

// Ready reports whether Wait would not block.
func (r Request) Ready() bool { return r.r.Ready() }

// Done is closed once Wait would not block. It is for select, and is made on first use.
// That first call may serve the transports for some microseconds, as Wait would.
func (r Request) Done() <-chan struct{} { return r.r.Done() }

// Wait ends the request, cancelling it if ctx ends first.
func (r Request) Wait(ctx context.Context) (Status, error) {
	st, err := r.r.Wait(ctx)
	return status(st), err
}

// Cancel asks the request to end, and does not wait. Unless it finishes first, its
// error matches [context.Canceled]. Its buffer is weft's until it has ended. On one
// that has ended, Cancel does nothing. It may be called while another goroutine waits.
func (r Request) Cancel() { r.r.Cancel() }

// inner views reqs as what their one field holds.
func inner(reqs []Request) []progress.Request {
	return unsafe.Slice((*progress.Request)(unsafe.Pointer(unsafe.SliceData(reqs))), len(reqs))
}

// WaitAll ends every request, of any workers, and returns the first error. It
// skips zero ones, and overwrites the others in reqs with the zero Request.
func WaitAll(ctx context.Context, reqs ...Request) error { return progress.WaitAll(ctx, inner(reqs)) }

// WaitAny ends one of the requests, of any workers, and overwrites it in reqs
// with the zero Request. If ctx ends or all are zero, it returns -1 and an error,
// and cancels none.
func WaitAny(ctx context.Context, reqs ...Request) (int, Status, error) {
	i, st, err := progress.WaitAny(ctx, inner(reqs))
	return i, status(st), err
}
