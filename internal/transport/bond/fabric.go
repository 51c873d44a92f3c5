package bond

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/pci"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Fabric is several ports as one, a [transport.Bundle]. It registers memory with
// each, under a key of its own, which a peer's bond trades for the key of each lane.
// Its other methods are those of the first port.
type Fabric struct {
	transport.Fabric

	// paged stands for any local memory, on the ports that page on demand.
	paged registration

	adding sync.Mutex // is held until every registration has a new port

	mu      sync.RWMutex // held for reading while a registration's memory is used
	ports   []transport.Fabric
	byKey   map[uint32]*registration
	lastKey uint32
}

// deviceOnly is set in the key of memory that the processor cannot touch.
const deviceOnly = 1

// NewFabric returns a fabric of one port so far. It owns none of its ports.
func NewFabric(first transport.Fabric) *Fabric {
	f := &Fabric{Fabric: first, byKey: make(map[uint32]*registration), lastKey: rand.Uint32() &^ deviceOnly}
	f.paged.onPort = func(port transport.Fabric) (transport.Registration, error) {
		if !port.Paging() {
			return nil, errors.ErrUnsupported
		}
		return port.Register(nil, transport.LocalWrite)
	}
	f.Add(first)
	return f
}

// Add includes a port, in place of any of the same name, and registers with it all
// that the fabric has. That can take seconds, so the caller holds no lock.
func (f *Fabric) Add(port transport.Fabric) {
	f.adding.Lock()
	defer f.adding.Unlock()
	if slices.Contains(f.ports, port) || port.Err() != nil {
		return
	}
	f.mu.Lock()
	others := slices.DeleteFunc(slices.Clone(f.ports), func(p transport.Fabric) bool { return p.Port().Name == port.Port().Name })
	f.ports = append(others, port)
	all := slices.Collect(maps.Values(f.byKey))
	f.mu.Unlock()
	for _, r := range append(all, &f.paged) {
		r.mu.Lock()
		_ = r.add(port) // Memory that the port refuses takes the other lanes.
		r.mu.Unlock()
	}
}

// Err is nil, since a port that fails is replaced.
func (f *Fabric) Err() error { return nil }

// Paging reports whether any port pages on demand.
func (f *Fabric) Paging() bool { return len(f.paged.all()) > 0 }

// Close leaves the ports to their owner.
func (f *Fabric) Close() {}

// Register implements [transport.Fabric]. The first port serves the atomics.
func (f *Fabric) Register(b []byte, rights transport.Rights) (transport.Registration, error) {
	if rights&^transport.LocalWrite == 0 && f.Paging() {
		return &f.paged, nil
	}
	m := transport.Exposure{Bytes: b, Rights: rights, AtomicPort: f.Port().Name}
	return f.Combine(m, func(port transport.Fabric) (transport.Registration, error) { return port.Register(b, rights) })
}

// RegisterDMABuf implements [transport.Fabric]. Ports that come later do without, since fd is the caller's.
func (f *Fabric) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (transport.Registration, error) {
	var returned atomic.Bool
	defer returned.Store(true)
	m := transport.Exposure{Bytes: b, Rights: rights, AtomicPort: f.Port().Name, OnDevice: true}
	return f.Combine(m, func(port transport.Fabric) (transport.Registration, error) {
		if returned.Load() {
			return nil, transport.ErrClosed
		}
		return port.RegisterDMABuf(b, fd, offset, rights)
	})
}

// Combine implements [transport.Bundle].
func (f *Fabric) Combine(m transport.Exposure, onPort func(transport.Fabric) (transport.Registration, error)) (transport.Registration, error) {
	r := &registration{
		grant:  grant{base: memory.Address(m.Bytes), size: uint64(len(m.Bytes)), rights: m.Rights},
		fabric: f, exposed: m, onPort: onPort,
	}
	var refusal error
	r.mu.Lock()
	for _, port := range f.list(r) {
		refusal = cmp.Or(refusal, r.add(port))
	}
	r.mu.Unlock()
	if len(r.all()) == 0 {
		r.Close()
		return nil, cmp.Or(refusal, errNoPort)
	}
	return r, nil
}

// list gives r a key, and returns the ports that Add will not give it.
func (f *Fabric) list(r *registration) []transport.Fabric {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The step visits every even number before any comes again, so no peer still remembers it.
	const step = 2 * 0x4f1bbcdd
	for r.key == 0 || f.byKey[r.key] != nil {
		f.lastKey += step
		r.key = f.lastKey
		if r.exposed.OnDevice {
			r.key |= deviceOnly
		}
	}
	f.byKey[r.key] = r
	return f.ports
}

var (
	errNoPort   = errors.New("every RDMA port has failed")
	errNoAccess = errors.New("an RDMA operation named memory that is not open to it")
)

// use lends f the n bytes at a target, if they are registered with the right.
func (f *Fabric) use(at transport.Target, n int, right transport.Rights, use func([]byte)) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	r := f.byKey[at.Key]
	if r == nil || at.Key&deviceOnly != 0 || !r.allows(at.Addr, n, right) {
		return errNoAccess
	}
	use(r.exposed.Bytes[at.Addr-r.base:][:n])
	return nil
}

// A grant says what a key allows.
type grant struct {
	base, size uint64
	rights     transport.Rights
}

func (g grant) allows(addr uint64, n int, right transport.Rights) bool {
	return g.rights&right != 0 && addr >= g.base && addr-g.base <= g.size && uint64(n) <= g.size-(addr-g.base)
}

type registration struct {
	grant
	fabric  *Fabric // nil for the one that pages on demand
	key     uint32
	exposed transport.Exposure

	mu     sync.Mutex                                             // is held while a port is asked
	onPort func(transport.Fabric) (transport.Registration, error) // nil once it is closed
	ports  atomic.Pointer[[]portRegistration]                     // is replaced under mu, and read by bonds without it
}

type portRegistration struct {
	port transport.Fabric
	transport.Registration
	nearness uint8 // of the port to the device that has the memory
}

func (r *registration) all() []portRegistration {
	if ports := r.ports.Load(); ports != nil {
		return *ports
	}
	return nil
}

// add registers with a port, after giving up the one that it replaces. The caller holds r.mu.
func (r *registration) add(port transport.Fabric) error {
	if r.onPort == nil {
		return transport.ErrClosed
	}
	var kept []portRegistration
	for _, p := range r.all() {
		if p.port.Port().Name == port.Port().Name {
			r.release(p)
		} else {
			kept = append(kept, p)
		}
	}
	inner, err := r.onPort(port)
	if err == nil {
		p := portRegistration{port: port, Registration: inner}
		if device := r.exposed.PCI; device != "" {
			p.nearness = uint8(pci.Nearness(device, port.Port().PCI))
		}
		kept = append(kept, p)
	}
	r.ports.Store(&kept)
	return err
}

// on returns the registration with a port, or nil if the port is not to be used.
// It may have refused. Or the memory is a device's that has a port under its own
// root complex, and this one is not: the way through the processor is slow, or shut.
func (r *registration) on(port transport.Fabric) (found *portRegistration) {
	ports, anyNear := r.all(), false
	for i := range ports {
		if ports[i].port == port {
			found = &ports[i]
		}
		anyNear = anyNear || ports[i].nearness >= pci.OneRoot
	}
	if found != nil && anyNear && found.nearness < pci.OneRoot {
		return nil
	}
	return found
}

func (r *registration) nearness(port transport.Fabric) int {
	if p := r.on(port); p != nil {
		return int(p.nearness)
	}
	return 0
}

func (r *registration) Target(b []byte) transport.Target {
	return transport.Target{Addr: memory.Address(b), Key: r.key}
}

func (r *registration) Close() {
	if r.fabric == nil {
		return
	}
	r.fabric.mu.Lock()
	delete(r.fabric.byKey, r.key)
	r.fabric.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.all() {
		r.release(p)
	}
	r.onPort = nil
}

func (r *registration) release(p portRegistration) {
	if !r.exposed.Borrowed {
		p.Close()
	}
}
