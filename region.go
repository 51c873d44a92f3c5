package weft

import (
	"context"

	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/engine/rma"
)

// Access says what peers may do to a [Region].
type Access uint8

const (
	// RemoteRead allows gets.
	RemoteRead Access = 1 << iota
	// RemoteWrite allows puts.
	RemoteWrite
	// RemoteAtomic allows atomics, [Load] among them.
	RemoteAtomic
	// DeviceAtomics sends every atomic on the region through the RDMA device, also
	// from the same host. They are then not atomic against the owner's processor.
	// Without a device, Alloc and Register refuse it.
	DeviceAtomics

	// RemoteAll allows gets, puts and atomics.
	RemoteAll = RemoteRead | RemoteWrite | RemoteAtomic
)

// A Region is memory that peers may reach. The owner's code takes no part.
type Region struct{ r *region.Region }

func publicRegion(r *region.Region, err error) (*Region, error) {
	if err != nil {
		return nil, err
	}
	return &Region{r}, nil
}

// Alloc returns zeroed memory that peers on this host map directly. With
// RemoteRead it also speeds up messages sent from it to those that have opened it,
// or that the system lets read this process anyway.
//
// After Close its bytes are garbage. Their addresses stay unused, and harmless to
// touch, until 1 TiB of later regions have closed: 256 MiB under a limit on address
// space, and less if an Alloc needs the room.
func (w *Worker) Alloc(size int, access Access) (*Region, error) {
	return publicRegion(w.w.Regions.Alloc(size, region.Access(access)))
}

// Register exposes memory that the caller has, or part of another Region under
// its own key, bounds and rights. Access 0 is local only: it spares RDMA
// registering the memory for each transfer.
//
// A part of an Alloc region closes with that region. Registrations of other
// memory are independent, even where they overlap. If the memory faults, as a
// read-only mapping or a truncated file does, the peer gets [ErrAccess].
func (w *Worker) Register(b []byte, access Access) (*Region, error) {
	return publicRegion(w.w.Regions.Register(b, region.Access(access)))
}

// Bytes returns the region's memory.
func (r *Region) Bytes() []byte { return r.r.Data }

// Key returns what a peer passes to [Endpoint.Open]. It is unguessable; hand it over by any means.
func (r *Region) Key() []byte { return r.r.Key() }

// Close revokes the region. Once it returns, no peer changes the memory through
// it, and their later operations fail with [ErrAccess]. That holds for every
// caller, though all but the first get [ErrClosed].
func (r *Region) Close() error { return r.r.Close() }

// Wait serves the transports until ok is true, and may run handlers meanwhile.
// Once parked it rechecks every millisecond, since mapped stores wake nobody.
func (r *Region) Wait(ctx context.Context, ok func() bool) error { return r.r.Wait(ctx, ok) }

// A Remote is a peer's [Region].
type Remote struct{ r *rma.Remote }

// Open opens the peer's region that has this key.
func (e *Endpoint) Open(ctx context.Context, key []byte) (*Remote, error) {
	r, err := e.e.OneSided.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	return &Remote{r}, nil
}

// Len returns the region's size.
func (r *Remote) Len() int { return r.r.Len() }

// Bytes returns the memory itself, where it is mapped here: for an Alloc region
// on the same host that allows RemoteRead, unless it allows atomics but not
// puts. Once either side has closed, the bytes are garbage. Whatever the peer does,
// their addresses are put to no other use before [Remote.Close].
func (r *Remote) Bytes() ([]byte, bool) { return r.r.Bytes() }

// Put copies src to offset off. When it returns, src is reusable;
// [Endpoint.Flush] makes the bytes visible.
//
// The owner may refuse a put, or an [Update], after it has returned. From then on
// every write through r, and every Flush of the endpoint, fails with [ErrAccess]
// until r is closed.
func (r *Remote) Put(ctx context.Context, off int, src []byte) error { return r.r.Put(ctx, off, src) }

// Get fills dst from offset off.
func (r *Remote) Get(ctx context.Context, off int, dst []byte) error { return r.r.Get(ctx, off, dst) }

// StartPut starts a [Remote.Put]. If it fails, so do the writes through r that a
// [Endpoint.Fence] orders behind it, until its request has been waited for.
func (r *Remote) StartPut(off int, src Buffer, flags ...Flag) Request {
	return Request{r.r.StartPut(off, src.b, combine(flags))}
}

// StartGet starts a [Remote.Get].
func (r *Remote) StartGet(off int, dst Buffer, flags ...Flag) Request {
	return Request{r.r.StartGet(off, dst.b, combine(flags))}
}

// Close lets go of the region. Operations that have started run on. If the owner
// could still refuse a put that has returned, Close waits up to a second to hear. It
// returns a refusal that no [Endpoint.Flush] has reported.
func (r *Remote) Close() error { return r.r.Close() }
