package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Access says what peers may do to a region. The values are package weft's, and the wire's.
type Access uint8

// The rights of a region.
const (
	Read Access = 1 << iota
	Write
	Atomic
	DeviceAtomics

	knownAccess = Read | Write | Atomic | DeviceAtomics
)

// regions is a worker's exposed memory.
type regions struct {
	byID                  map[uint64]*Region
	allocated, registered memory.Index[*Region]
	lastRegion            uint64
	fabric                transport.Fabric // once something has used it
}

// A Region is memory that peers may reach.
type Region struct {
	w       *Worker
	id      uint64
	secret  [16]byte
	data    []byte
	access  Access
	segment *memory.Segment // of an Alloc

	parent   *Region // the Alloc that a Register lies in
	children map[*Region]struct{}
	peers    map[*Endpoint]struct{} // hold a grant

	// For the device: one with the region's rights, and one for offering its bytes.
	registration, offering transport.Registration

	users          int // local ops whose buffer it holds
	closed, freed  bool
	closedByCaller bool
}

// Alloc returns a region of new memory.
func (w *Worker) Alloc(size int, access Access) (*Region, error) {
	r, err := w.alloc(size, access)
	if err != nil {
		return nil, describe(fmt.Sprintf("allocate %d bytes", size), nil, err)
	}
	return r, nil
}

func (w *Worker) alloc(size int, access Access) (*Region, error) {
	if size < 0 {
		return nil, errors.New("the size is negative")
	}
	// A device's atomics work on whole words.
	segment, err := memory.NewSegment(max(size, (size+7)&^7))
	if err != nil {
		return nil, err
	}
	r := &Region{w: w, data: segment.Data[:size:size], access: access, segment: segment}
	if err := w.add(r); err != nil {
		segment.Release()
		return nil, err
	}
	return r, nil
}

// Register returns a region of the caller's memory.
func (w *Worker) Register(b []byte, access Access) (*Region, error) {
	r := &Region{w: w, data: b[:len(b):len(b)], access: access}
	var err error
	if access&DeviceAtomics != 0 && (memory.Address(b)|uint64(len(b)))%8 != 0 {
		err = errors.New("DeviceAtomics needs an address and a length that are multiples of 8")
	} else {
		err = w.add(r)
	}
	if err != nil {
		return nil, describe(fmt.Sprintf("register %d bytes", len(b)), nil, err)
	}
	return r, nil
}

// add takes the lock.
func (w *Worker) add(r *Region) (err error) {
	if r.access&^knownAccess != 0 {
		return fmt.Errorf("unknown access bits %#x", uint8(r.access&^knownAccess))
	}
	var fabric transport.Fabric
	if r.access&DeviceAtomics != 0 {
		if fabric, err = w.atomicFabric(); err != nil {
			return err
		}
	}
	_, _ = rand.Read(r.secret[:]) // never fails
	w.lock()
	defer w.unlock()
	if w.closed {
		return transport.ErrClosed
	}
	if fabric != nil && len(r.data) > 0 {
		w.fabric = fabric
		if _, err := r.registeredWith(fabric); err != nil {
			return err
		}
	}
	if w.byID == nil {
		w.byID = make(map[uint64]*Region)
	}
	w.lastRegion++
	r.id, w.byID[w.lastRegion] = w.lastRegion, r
	w.dependents++
	w.index(r)
	return nil
}

func (w *Worker) index(r *Region) {
	if len(r.data) == 0 {
		return
	}
	if r.segment != nil {
		w.allocated.Add(r.data, r)
	} else if parent, ok := w.allocated.Find(r.data); ok {
		if parent.children == nil {
			parent.children = make(map[*Region]struct{})
		}
		r.parent, parent.children[r] = parent, struct{}{}
	} else {
		w.registered.Add(r.data, r)
	}
}

// useRegion finds the region that holds data, o's buffer, and keeps it for o.
func (o *op) useRegion(data []byte) choose.Memory {
	if w := o.w; o.region == nil && len(w.byID) > 0 {
		r, ok := w.allocated.Find(data)
		if !ok {
			r, ok = w.registered.Find(data)
		}
		if ok {
			o.region = r
			r.users++
		}
	}
	switch r := o.region; {
	case r == nil:
		return choose.Heap
	case r.mappable():
		return choose.Shared
	}
	return choose.Registered
}

func (r *Region) mappable() bool { return r.segment != nil && r.segment.FD >= 0 && len(r.data) > 0 }

// leave undoes useRegion.
func (r *Region) leave() {
	if r.users--; r.users == 0 && r.freed {
		r.deregister()
	}
}

// pinned is what a device registers.
func (r *Region) pinned() []byte {
	if r.segment != nil {
		return r.segment.Data
	}
	return r.data
}

// registeredWith returns the registration that has the region's rights.
func (r *Region) registeredWith(fabric transport.Fabric) (_ transport.Registration, err error) {
	if r.registration == nil {
		rights := transport.LocalWrite
		if r.access&Read != 0 {
			rights |= transport.RemoteRead
		}
		if r.access&Write != 0 {
			rights |= transport.RemoteWrite
		}
		if r.access&Atomic != 0 && r.access&DeviceAtomics != 0 {
			rights |= transport.RemoteAtomic
		}
		var registration transport.Registration
		if registration, err = fabric.Register(r.pinned(), rights); err == nil {
			r.registration = registration
		}
	}
	return r.registration, err
}

// readableBy returns a registration under which a message's receiver can read
// the region, and do nothing else.
func (r *Region) readableBy(fabric transport.Fabric) (_ transport.Registration, err error) {
	if r.offering == nil {
		var registration transport.Registration
		if registration, err = fabric.Register(r.pinned(), transport.RemoteRead); err == nil {
			r.offering = registration
		}
	}
	return r.offering, err
}

func (r *Region) deregister() {
	for _, registration := range []transport.Registration{r.registration, r.offering} {
		if registration != nil {
			registration.Close()
		}
	}
	r.registration, r.offering = nil, nil
}

// Bytes returns the region's memory.
func (r *Region) Bytes() []byte { return r.data }

// Key returns what a peer needs to open the region.
func (r *Region) Key() []byte { return wire.Key{Region: r.id, Secret: r.secret}.Append(nil) }

// Close revokes the region. It waits only for peers whose devices may be using it.
func (r *Region) Close() error {
	w := r.w
	w.lock()
	defer w.unlock()
	if r.closedByCaller || w.closed {
		return describe("close region", nil, transport.ErrClosed)
	}
	r.closedByCaller = true
	if pending := r.revoke(nil); len(pending) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), ackTimeout)
		defer cancel()
		for _, o := range pending {
			e := o.ep
			w.await(ctx, o)
			if o.err != nil {
				e.awaitTeardown(ctx, "stop using a region", ackTimeout)
			}
			w.freeOp(o)
		}
	}
	r.free()
	return nil
}

// revoke takes the region and its children from every peer. It appends an op
// for each peer that must confirm.
func (r *Region) revoke(pending []*op) []*op {
	w := r.w
	r.closed = true
	w.allocated.Remove(r.data, r)
	w.registered.Remove(r.data, r)
	for child := range r.children {
		pending = child.revoke(pending)
	}
	if r.users > 0 && r.segment != nil {
		r.cancelUsers()
	}
	for e := range r.peers {
		if o := e.revoke(r); o != nil {
			pending = append(pending, o)
		}
	}
	w.signalWatchers()
	return pending
}

func (r *Region) cancelUsers() {
	for _, e := range r.w.endpoints.values() {
		for _, o := range e.live.values() {
			if o.region == r {
				r.w.cancel(o, errMemoryClosed)
			}
		}
	}
}

// free releases a region that no peer can reach.
func (r *Region) free() {
	if r.freed {
		return
	}
	r.closed, r.freed = true, true
	for child := range r.children {
		child.free()
	}
	if r.parent != nil {
		delete(r.parent.children, r)
	}
	delete(r.w.byID, r.id)
	r.w.dependents--
	if r.users == 0 {
		r.deregister()
	}
	if r.segment != nil {
		r.segment.Release()
	}
}
