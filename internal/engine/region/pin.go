package region

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/transport"
)

// A Purpose says what a device's registration of a region is needed for.
type Purpose uint8

// A registration serves every purpose that it can. But a key that is handed out
// allows no more than its holder may do, so a region whose key allows anything but
// reading needs a second registration to be the source of a message.
const (
	WithRights    Purpose = iota // what the region's key allows
	ForOffers                    // a message's receiver can read the region, and do nothing else
	AsSource                     // of this side's puts
	AsDestination                // of this side's gets and receives
)

type pins struct {
	pinning   sync.Mutex            // held while a port is asked, and so never by a shard
	combining sync.Mutex            // held while a bundle is asked, which asks for the pins of its ports
	pinned    atomic.Pointer[[]pin] // replaced under pinning
	gone      bool

	// The atomics of two adapters are not atomic against each other, so only the port
	// that pins the region first, as it is made, may serve them.
	atomicPort string
}

type pin struct {
	fabric       transport.Fabric
	remote       transport.Rights
	registration transport.Registration // nil if the device refused
	err          error
	readOnly     error // why the device cannot write the memory, though it can read it
}

// newPin registers for local writing too, if the memory allows that.
func newPin(fabric transport.Fabric, remote transport.Rights, register func(transport.Rights) (transport.Registration, error)) pin {
	p := pin{fabric: fabric, remote: remote}
	p.registration, p.err = register(remote | transport.LocalWrite)
	if p.err != nil && remote&^transport.RemoteRead == 0 {
		p.readOnly = p.err // as for a file that is mapped for reading
		p.registration, p.err = register(remote)
	}
	if p.err != nil {
		p.registration = nil
	}
	return p
}

func (p *pin) serve(purpose Purpose) (transport.Registration, error) {
	if purpose == AsDestination && p.readOnly != nil {
		return nil, p.readOnly
	}
	return p.registration, p.err
}

func (p *pin) close() {
	if p.registration != nil {
		p.registration.Close()
	}
}

func (r *Region) allPins() []pin {
	if all := r.pinned.Load(); all != nil {
		return *all
	}
	return nil
}

// find returns the pin with these rights or, for local use, any that works.
func (r *Region) find(fabric transport.Fabric, remote transport.Rights, local bool) (found *pin) {
	all := r.allPins()
	for i := range all {
		switch p := &all[i]; {
		case p.fabric != fabric:
		case local && p.registration != nil:
			return p
		case p.remote == remote:
			found = p
		}
	}
	return found
}

// Pinned returns what Pin would, if that needs no waiting.
func (r *Region) Pinned(fabric transport.Fabric, purpose Purpose) (_ transport.Registration, known bool) {
	p := r.find(fabric, r.remoteRights(purpose), purpose >= AsSource)
	if p == nil {
		return nil, false
	}
	registration, _ := p.serve(purpose)
	return registration, true
}

// Pin registers the region with a device, once, even if that fails. It can take seconds.
func (r *Region) Pin(fabric transport.Fabric, purpose Purpose) (transport.Registration, error) {
	r.combining.Lock()
	defer r.combining.Unlock()
	remote := r.remoteRights(purpose)
	if p := r.find(fabric, remote, purpose >= AsSource); p != nil {
		return p.serve(purpose)
	}
	if r.atomicPort == "" {
		r.atomicPort = fabric.Port().Name
	}
	var p pin
	switch bundle, isBundle := fabric.(transport.Bundle); {
	case isBundle:
		p = r.pinBundle(bundle, remote)
	case purpose == WithRights && r.rightsOn(fabric, remote) != remote:
		return nil, fmt.Errorf("its atomics are served by port %s, and the peer reaches only %s", r.atomicPort, fabric.Port().Name)
	default:
		p = r.pinPort(fabric, remote)
	}
	if p.err != nil && r.GPU != nil && !r.closed.Load() {
		r.staged(p.err)
	}
	return p.serve(purpose)
}

func (r *Region) rightsOn(port transport.Fabric, remote transport.Rights) transport.Rights {
	if port.Port().Name != r.atomicPort {
		return remote &^ transport.RemoteAtomic
	}
	return remote
}

func (r *Region) pinPort(port transport.Fabric, remote transport.Rights) pin {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	if r.gone {
		return pin{err: transport.ErrClosed}
	}
	remote = r.rightsOn(port, remote)
	if p := r.find(port, remote, false); p != nil {
		return *p
	}
	// What a failed device has pinned counts against the limit that its successor needs.
	kept := slices.DeleteFunc(slices.Clone(r.allPins()), func(p pin) bool {
		replaced := p.fabric != port && p.fabric.Err() != nil && p.fabric.Port().Name == port.Port().Name
		if replaced {
			p.close()
		}
		return replaced
	})
	p := newPin(port, remote, func(rights transport.Rights) (transport.Registration, error) {
		if r.GPU != nil {
			return r.registerGPU(port, rights)
		}
		return port.Register(r.pinnable(), rights)
	})
	kept = append(kept, p)
	r.pinned.Store(&kept)
	return p
}

// pinBundle combines the pins of the ports, which peers with one lane use too.
func (r *Region) pinBundle(bundle transport.Bundle, remote transport.Rights) pin {
	p := newPin(bundle, remote, func(rights transport.Rights) (transport.Registration, error) {
		m, purpose := transport.Exposure{Bytes: r.pinnable(), Rights: rights, AtomicPort: r.atomicPort, Borrowed: true}, AsSource
		if r.GPU != nil {
			m.OnDevice, m.PCI = true, r.GPU.Info.BusID
		}
		if rights&transport.LocalWrite != 0 {
			purpose = AsDestination
		}
		return bundle.Combine(m, func(port transport.Fabric) (transport.Registration, error) {
			p := r.pinPort(port, remote)
			return p.serve(purpose)
		})
	})
	if !r.keep(p) {
		p.close()
		return pin{err: transport.ErrClosed}
	}
	return p
}

func (r *Region) keep(p pin) bool {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	if !r.gone {
		all := append(slices.Clone(r.allPins()), p)
		r.pinned.Store(&all)
	}
	return !r.gone
}

func (r *Region) pinnable() []byte {
	switch {
	case r.GPU != nil:
		return r.GPU.Names
	case r.segment != nil:
		return r.segment.Data
	}
	return r.Data
}

// remoteRights returns those of a new registration. For local use they are those
// that the region is likeliest to need later.
func (r *Region) remoteRights(purpose Purpose) (rights transport.Rights) {
	if r.Access&Read != 0 {
		rights |= transport.RemoteRead
	}
	if r.Access&Write != 0 && !r.StagesPuts() {
		rights |= transport.RemoteWrite
	}
	if r.Access&Atomic != 0 && r.Access&DeviceAtomics != 0 {
		rights |= transport.RemoteAtomic
	}
	if purpose == ForOffers || purpose != WithRights && rights == 0 {
		return transport.RemoteRead
	}
	return rights
}

// unpin closes without the lock, for which a bundle that is adding a port may be waiting.
func (r *Region) unpin() {
	r.pinning.Lock()
	all := r.allPins()
	r.gone = true
	r.pinned.Store(nil)
	r.pinning.Unlock()
	for _, p := range all {
		p.close()
	}
}
