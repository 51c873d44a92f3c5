package bond

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/weft-hpc/weft/internal/base/pci"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Fabric is several ports as one. It registers memory with each, under a key
// of its own, which a peer's bond trades for the key of each lane.
//
// Its other methods are those of the first port, which alone serves atomics:
// the atomics of two adapters are not atomic against each other.
type Fabric struct {
	transport.Fabric

	mu      sync.RWMutex // held for reading while a registration's memory is used
	ports   []transport.Fabric
	byKey   map[uint32]*registration
	lastKey uint32
}

// deviceOnly is set in the key of memory that the processor cannot touch.
const deviceOnly = 1

// NewFabric returns a fabric of one port so far. It owns none of its ports.
func NewFabric(first transport.Fabric) *Fabric {
	return &Fabric{
		Fabric: first, ports: []transport.Fabric{first},
		byKey: make(map[uint32]*registration), lastKey: rand.Uint32() &^ deviceOnly,
	}
}

// Add includes a port in later registrations, in place of any of the same name. It needs no lock.
func (f *Fabric) Add(port transport.Fabric) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.ports, port) {
		others := slices.DeleteFunc(slices.Clone(f.ports), func(p transport.Fabric) bool { return p.Port().Name == port.Port().Name })
		f.ports = append(others, port)
	}
}

// Close leaves the ports to their owner.
func (f *Fabric) Close() {}

// Register implements [transport.Fabric]. It fails only if every port does.
func (f *Fabric) Register(b []byte, rights transport.Rights) (transport.Registration, error) {
	return f.register(b, rights, 0, "", func(port transport.Fabric) (transport.Registration, error) {
		return port.Register(b, rights)
	})
}

// RegisterDMABuf implements [transport.Fabric].
func (f *Fabric) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights, device string) (transport.Registration, error) {
	return f.register(b, rights, deviceOnly, device, func(port transport.Fabric) (transport.Registration, error) {
		return port.RegisterDMABuf(b, fd, offset, rights, device)
	})
}

func (f *Fabric) register(b []byte, rights transport.Rights, flag uint32, device string,
	with func(transport.Fabric) (transport.Registration, error),
) (transport.Registration, error) {
	f.mu.RLock()
	ports := f.ports
	f.mu.RUnlock()
	r := &registration{fabric: f, bytes: b, grant: grant{size: uint64(len(b)), rights: rights}}
	var refusal error
	for _, port := range ports {
		inner, err := with(port)
		if refusal = cmp.Or(refusal, err); err == nil {
			p := portRegistration{port: port, Registration: inner}
			if device != "" {
				p.nearness = uint8(pci.Nearness(device, port.Port().PCI))
			}
			r.ports = append(r.ports, p)
		}
	}
	if r.ports == nil {
		return nil, refusal
	}
	r.base = r.ports[0].Target(b).Addr
	f.mu.Lock()
	defer f.mu.Unlock()
	// The step visits every even number before any comes again, so no peer still remembers it.
	const step = 2 * 0x4f1bbcdd
	for r.key == 0 || f.byKey[r.key] != nil {
		f.lastKey += step
		r.key = f.lastKey | flag
	}
	f.byKey[r.key] = r
	return r, nil
}

var errNoAccess = errors.New("an RDMA operation named memory that is not open to it")

// use lends f the n bytes at a target, if they are registered with the right.
func (f *Fabric) use(at transport.Target, n int, right transport.Rights, use func([]byte)) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	r := f.byKey[at.Key]
	if r == nil || at.Key&deviceOnly != 0 || !r.allows(at.Addr, n, right) {
		return errNoAccess
	}
	use(r.bytes[at.Addr-r.base:][:n])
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
	fabric *Fabric
	key    uint32
	bytes  []byte
	ports  []portRegistration
}

type portRegistration struct {
	port transport.Fabric
	transport.Registration
	nearness uint8 // of the port to the device that has the memory
}

// on returns the registration with a port, or nil if that refused or came later.
func (r *registration) on(port transport.Fabric) transport.Registration {
	for _, p := range r.ports {
		if p.port == port {
			return p.Registration
		}
	}
	return nil
}

// nearness is zero for the host's memory, and for a nil r.
func (r *registration) nearness(port transport.Fabric) uint8 {
	for i := 0; r != nil && i < len(r.ports); i++ {
		if r.ports[i].port == port {
			return r.ports[i].nearness
		}
	}
	return 0
}

func (r *registration) Target(b []byte) transport.Target {
	return transport.Target{Addr: r.ports[0].Target(b).Addr, Key: r.key}
}

func (r *registration) Close() {
	r.fabric.mu.Lock()
	delete(r.fabric.byKey, r.key)
	r.fabric.mu.Unlock()
	for _, p := range r.ports {
		p.Close()
	}
}
