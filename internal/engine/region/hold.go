package region

import (
	"context"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Confirmation returns once a peer has stopped using a region, by force once
// ctx's deadline has passed. It is called without a lock.
type Confirmation func(ctx context.Context)

// A Holder uses a region: a peer that has opened it, or a transfer whose buffer it holds.
type Holder interface {
	// RegionClosed is called once, under the lock of the hold's loop. The result may be nil.
	RegionClosed() Confirmation
}

// A Hold keeps a region's registrations, and tells its holder when the region
// closes. Its methods need its loop's lock.
type Hold struct {
	region *Region
	loop   *progress.Loop
	holder Holder
	node   list.Node[*Hold] // guarded by region.mu
}

// Region returns the region that is held, or nil.
func (h *Hold) Region() *Region { return h.region }

// Take holds r for a peer, unless it is closed.
func (h *Hold) Take(r *Region, loop *progress.Loop, holder Holder) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed.Load() {
		return false
	}
	h.region, h.loop, h.holder = r, loop, holder
	if r.users++; holder != nil {
		r.holds.Push(&h.node, h)
	}
	return true
}

// TakeLocal is Take for a transfer. Host memory that was only registered outlives
// its region, so the transfer is then left to finish.
func (h *Hold) TakeLocal(r *Region, loop *progress.Loop, holder Holder) bool {
	if r.segment == nil && r.GPU == nil {
		holder = nil
	}
	return h.Take(r, loop, holder)
}

// Release ends the hold, if there is one.
func (h *Hold) Release() {
	r := h.region
	if r == nil {
		return
	}
	r.mu.Lock()
	h.node.Remove()
	r.users--
	last := r.users == 0 && r.freed
	r.mu.Unlock()
	if h.region, h.holder = nil, nil; last && r.pinned.Load() != nil {
		h.loop.Offload(r.unpin, nil)
	}
}

// endHolds tells each holder of the close, and takes its loop's lock only for that one.
func (r *Region) endHolds() (confirmations []Confirmation) {
	for loop := r.nextLoop(); loop != nil; loop = r.nextLoop() {
		loop.Lock()
		if holder := r.nextHolder(loop); holder != nil {
			if c := holder.RegionClosed(); c != nil {
				confirmations = append(confirmations, c)
			}
		}
		loop.Unlock()
	}
	return confirmations
}

func (r *Region) nextLoop() *progress.Loop {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.holds.First(); h != nil {
		return h.loop
	}
	return nil
}

// nextHolder takes the first hold off the list, unless it has changed to one of another loop.
func (r *Region) nextHolder(loop *progress.Loop) Holder {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.holds.First(); h != nil && h.loop == loop {
		return r.holds.Pop().holder
	}
	return nil
}
