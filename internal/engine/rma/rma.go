// Package rma is one-sided access, on both sides: remotes, puts, gets and
// atomics and their order, and the grants that the owner serves them under.
// Exported methods that an application calls take the lock; the others, and
// those that handle frames, expect it.
package rma

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Devices leads to the worker's device for atomics. Its functions are called without the lock.
type Devices struct {
	AtomicFabric func() (transport.Fabric, error)
	// Prove shows that a link of that device reaches its peer.
	Prove func(context.Context, transport.Link) error
}

// Init needs no lock.
func (s *Shard) Init(d Devices) { s.devices = d }

// A Shard is what the endpoints of one shard share.
type Shard struct {
	devices Devices

	accesses, atomics, flushes progress.Pool
	fences                     list.Spares[fence]
	drains                     list.Spares[drain]
	deviceRequests             list.Spares[deviceRequest]
	servedGets                 list.Spares[servedGet]
	parts                      list.Spares[part]
	spans                      []layout.Span // for decoding one window

	// shown are the views whose bytes the application has, with the number of its open Remotes
	// that have given them out. Their addresses stay taken even if it drops those Remotes.
	shown map[*memory.View]int
}

// OneSided is an endpoint's one-sided access in both directions.
type OneSided struct {
	notifier Notifier
	conn     *conn.Conn
	loop     *progress.Loop
	path     *move.Path
	shard    *Shard

	live    list.List[progress.Owner] // what End must cancel
	queries ids.Table[asker]
	regions ids.Map[*peerRegion]
	ordering
	spoilage
	lists
	grants
	sides
}

// Init needs no lock.
func (e *OneSided) Init(shard *Shard, path *move.Path, notifier Notifier) {
	e.conn, e.loop, e.path, e.shard, e.notifier = path.Conn, path.Conn.Loop, path, shard, notifier
}

// Dispatch handles a frame, and reports whether it is one of this package's.
func (e *OneSided) Dispatch(h transport.Header, payload []byte) bool {
	switch h.Op {
	case wire.Open:
		e.onOpen(h.A, payload)
	case wire.Put, wire.SpanData:
		e.onPut(h, payload, false)
	case wire.Get, wire.GetSpans:
		e.onGet(h, payload)
	case wire.GetData:
		e.onGetData(h, payload, false)
	case wire.PutSpans:
		e.onPutSpans(h, payload)
	case wire.CopySpans:
		e.onCopySpans(h, payload)
	case wire.Atomic:
		e.onAtomic(h, payload)
	case wire.Probe:
		e.onProbe(h.A, h.B)
	case wire.Reply:
		e.onReply(h, payload)
	case wire.Fault:
		e.onFault(wire.Result(h.Aux), h.A, h.B)
	case wire.Cancel:
		e.onCancel(h.A)
	case wire.Forget:
		e.onForget(h.A)
	case wire.Revoke:
		e.onRevoke(h.A, h.B)
	case wire.Side:
		e.onSide(h.A, payload)
	default:
		return false
	}
	return true
}

// ToGPU is [move.GPUReceiver.ToGPU] for this package's frames.
func (e *OneSided) ToGPU(h transport.Header, data []byte) bool {
	if h.Op == wire.GetData {
		return e.onGetData(h, data, true)
	}
	return (h.Op == wire.Put || h.Op == wire.SpanData) && e.onPut(h, data, true)
}

// Place is [transport.Receiver.Place] for this package's frames.
func (e *OneSided) Place(h transport.Header, n int) []byte {
	if h.Op != wire.GetData {
		return e.placePut(h, n)
	}
	if p := e.getting(h.A); p != nil && p.of != nil {
		return p.of.transfer.PlaceFor(p.owed, p.start+h.B, n)
	}
	return nil
}

// Ended follows the end of the conn at once.
func (e *OneSided) Ended() { e.flushedBeforeBye = e.conn.PeerClosed() && e.nothingUnflushed() }

// CancelSome fails up to n of what is unfinished after the end, and returns how many.
func (e *OneSided) CancelSome(n int, cause error) (canceled int) {
	for ; canceled < n && !e.live.Empty(); canceled++ {
		e.live.Pop().Cancel(cause)
	}
	for s := range e.servedGets.All {
		s.end(wire.Canceled)
	}
	if canceled < n {
		for r := range e.regions.All {
			r.revoke()
		}
	}
	return canceled
}

// LinkClosed follows the close of the conn.
func (e *OneSided) LinkClosed() {
	e.closeSides()
	for g := range e.granted.All {
		g.drop()
	}
	e.queries.Clear()
}

// Trim gives back what an idle endpoint has kept.
func (e *OneSided) Trim() {
	e.queries.Trim()
	e.servedGets.Trim()
}

var (
	errNotAKey      = fmt.Errorf("%w: this is not a key, or not all of one", transport.ErrAccess)
	errRemoteClosed = fmt.Errorf("the remote region is %w", transport.ErrClosed)
	errNoAtomics    = errors.New("no region that it has opened has DeviceAtomics")
)

var refusals = [...]string{
	wire.NoRegion:    "the key is wrong or its region is closed",
	wire.NoRight:     "the region does not grant this kind of access",
	wire.OutOfBounds: "the range is outside the region",
	wire.Misaligned:  "the word is not aligned to its size",
	wire.NoDevice:    "the region's atomics need an RDMA device that reaches its owner",
	wire.NoCopy:      "the region's GPU could not copy",
	wire.Faulted:     "the region's memory faults, as a read-only mapping or a truncated file does",
}

// refusal explains the result of a one-sided operation.
func refusal(r wire.Result) error {
	switch {
	case r == wire.OK:
		return nil
	case int(r) < len(refusals) && refusals[r] != "":
		return fmt.Errorf("%w: %s", transport.ErrAccess, refusals[r])
	}
	return fmt.Errorf("%w: refused with code %d", transport.ErrAccess, r)
}

func outside(off, n, size int) error {
	return fmt.Errorf("%w: %d bytes at offset %d are outside a region of %d", transport.ErrAccess, n, off, size)
}
