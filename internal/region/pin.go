package region

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/transport"
)

// A Purpose says what a device's registration of a region allows.
type Purpose uint8

// The purposes of a registration.
const (
	WithRights Purpose = iota // what the region's key allows, and local use
	ForOffers                 // a message's receiver can read the region, and do nothing else
)

type pins struct {
	pinning sync.Mutex            // held while the device is asked, and so never by a shard
	pinned  atomic.Pointer[[]pin] // replaced under pinning
	gone    bool
}

type pin struct {
	fabric       transport.Fabric
	purpose      Purpose
	registration transport.Registration // nil if the device refused
	err          error
}

func (r *Region) find(fabric transport.Fabric, purpose Purpose) *pin {
	if all := r.pinned.Load(); all != nil {
		for i := range *all {
			if p := &(*all)[i]; p.fabric == fabric && p.purpose == purpose {
				return p
			}
		}
	}
	return nil
}

// Pinned returns what Pin has returned before, without waiting. Known is false
// if it has not been called.
func (r *Region) Pinned(fabric transport.Fabric, purpose Purpose) (_ transport.Registration, known bool) {
	if p := r.find(fabric, purpose); p != nil {
		return p.registration, true
	}
	return nil, false
}

// Pin registers the region with a device, once. It can take seconds.
func (r *Region) Pin(fabric transport.Fabric, purpose Purpose) (transport.Registration, error) {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	if r.gone {
		return nil, transport.ErrClosed
	}
	if p := r.find(fabric, purpose); p != nil {
		return p.registration, p.err
	}
	data := r.Data
	if r.segment != nil {
		data = r.segment.Data
	}
	p := pin{fabric: fabric, purpose: purpose}
	if p.registration, p.err = fabric.Register(data, r.rights(purpose)); p.err != nil {
		p.registration = nil
	}
	var all []pin
	if old := r.pinned.Load(); old != nil {
		all = slices.Clone(*old)
	}
	all = append(all, p)
	r.pinned.Store(&all)
	return p.registration, p.err
}

func (r *Region) rights(purpose Purpose) transport.Rights {
	if purpose == ForOffers {
		return transport.RemoteRead
	}
	rights := transport.LocalWrite
	if r.Access&Read != 0 {
		rights |= transport.RemoteRead
	}
	if r.Access&Write != 0 {
		rights |= transport.RemoteWrite
	}
	if r.Access&Atomic != 0 && r.Access&DeviceAtomics != 0 {
		rights |= transport.RemoteAtomic
	}
	return rights
}

func (r *Region) unpin() {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.gone = true
	if all := r.pinned.Swap(nil); all != nil {
		for _, p := range *all {
			if p.registration != nil {
				p.registration.Close()
			}
		}
	}
}
