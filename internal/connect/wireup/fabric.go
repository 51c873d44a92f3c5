package wireup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// device is the RDMA fabrics of a worker.
type device struct {
	open func(name string, s config.Settings, set *poll.Set) (transport.Fabric, error)

	mu sync.Mutex // taken before a set's lock
	// A fabric stays here when its device fails, since regions may still be registered with it.
	fabrics  []openedFabric
	err      error
	failedAt time.Time
	closed   bool

	// The atomics of two adapters are not atomic against each other, so the worker
	// keeps the port that it first needed them on.
	atomicPort string

	gpu   atomic.Pointer[string] // the PCI address of the GPU that the worker last made a region on
	lines throttle.Log

	listing  sync.Mutex // guards the rest, and is held while the adapters are asked
	ports    []transport.Port
	listedAt time.Time
}

type openedFabric struct {
	transport.Fabric
	name string // of the transport
	set  *poll.Set
}

func (o openedFabric) down() bool {
	f, isRC := o.Fabric.(*rc.Fabric)
	return isRC && f.Down()
}

// find returns a fabric of set that works, on the port of that name or on any that is up.
func (d *device) find(port string, set *poll.Set) *openedFabric {
	for i, o := range d.fabrics {
		f, isRC := o.Fabric.(*rc.Fabric)
		if o.set == set && (!isRC || f.Err() == nil && (f.Port().Name == port || port == "" && !f.Down())) {
			return &d.fabrics[i]
		}
	}
	return nil
}

// A device that failed to open is left alone for this long, so that a burst of
// connections asks once and a passing shortage is not remembered for good.
const reopenAfter = time.Second

// Ports returns the active RDMA ports that the settings allow, best first, or why there are none.
func (n *Node) Ports() ([]transport.Port, error) {
	if n.excluded(nameRC) != nil && n.excluded(nameMLX5) != nil {
		return nil, fmt.Errorf("rc is %w", n.excluded(nameRC))
	}
	return Ports(n.settings)
}

// Ports is [Node.Ports] whatever the transports.
func Ports(s config.Settings) ([]transport.Port, error) {
	found, err := findPorts(s)
	var ports []transport.Port
	for _, p := range found {
		ports = append(ports, p.Port)
	}
	return ports, err
}

// Listing the ports opens every adapter and reads its tables, so handshakes share a list for this long.
const listedFor = 10 * time.Second

// recentPorts is Ports as they were a short while ago. Without any, an endpoint has only its first link.
func (n *Node) recentPorts() []transport.Port {
	d := &n.device
	d.listing.Lock()
	defer d.listing.Unlock()
	if d.ports == nil || time.Since(d.listedAt) > listedFor {
		d.ports, _ = n.Ports()
		d.listedAt = time.Now()
	}
	return d.ports
}

// UseGPU has later endpoints try a lane from the port that is nearest to a GPU.
func (n *Node) UseGPU(pci string) { n.device.gpu.Store(&pci) }

// WarnOfStaging logs why the adapters do not reach a region on a GPU.
func (n *Node) WarnOfStaging(why error) {
	n.device.lines.Print(n.log, slog.LevelWarn, "staging", "GPU memory goes through the host, since no RDMA adapter takes it", "reason", why)
}

// Fabric returns the port for the worker's device atomics, or why there is none. That
// is the best one at the first call, and is opened again after a failure.
func (n *Node) Fabric() (transport.Fabric, error) {
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	o, err := n.findOrOpen(d.atomicPort, n.set)
	if err == nil && o.Atomics() {
		d.atomicPort = o.Port().Name
	}
	return o.Fabric, err
}

// FabricOn returns one of the Ports as set uses it, and opens it if need be.
func (n *Node) FabricOn(port string, set *poll.Set) (transport.Fabric, error) {
	n.device.mu.Lock()
	defer n.device.mu.Unlock()
	o, err := n.findOrOpen(port, set)
	return o.Fabric, err
}

// firstFabric returns the port for an endpoint's first link. That may be its only
// one, so it is the port that serves atomics while that is up.
func (n *Node) firstFabric() (openedFabric, error) {
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.atomicPort != "" {
		if o, err := n.findOrOpen(d.atomicPort, n.set); err == nil && !o.down() {
			return o, nil
		}
	}
	return n.findOrOpen("", n.set)
}

// findOrOpen needs the device's lock. Without a port's name it takes the best.
func (n *Node) findOrOpen(port string, set *poll.Set) (openedFabric, error) {
	d := &n.device
	switch o := d.find(port, set); {
	case d.closed:
		return openedFabric{}, transport.ErrClosed
	case o != nil:
		return *o, nil
	case port == "" && d.err != nil && time.Since(d.failedAt) < reopenAfter:
		return openedFabric{}, d.err
	}
	var reasons []string
	for _, name := range []string{nameMLX5, nameRC} {
		if n.excluded(name) != nil {
			continue
		}
		o := openedFabric{name: name, set: set}
		var err error
		if port == "" {
			o.Fabric, err = d.open(name, n.settings, set)
		} else {
			o.Fabric, err = openFabricOn(port, name, n.settings, set)
		}
		if err == nil {
			d.fabrics = append(d.fabrics, o)
			return o, nil
		}
		n.log.Debug("RDMA device not opened", "transport", name, "reason", err)
		reasons = append(reasons, err.Error())
	}
	if reasons == nil {
		return openedFabric{}, fmt.Errorf("rc is %w", n.excluded(nameRC))
	}
	err := errors.New(strings.Join(reasons, "; "))
	if port == "" {
		d.err, d.failedAt = err, time.Now()
	}
	return openedFabric{}, err
}

// CloseFabrics frees the RDMA devices, once every link has been closed.
func (n *Node) CloseFabrics() {
	n.AwaitLanes() // An attempt at a lane may still use a port.
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, o := range d.fabrics {
		o.set.Mu.Lock()
		o.Close()
		o.set.Mu.Unlock()
	}
	d.fabrics = nil
}

// A prover is a link that can show, before Start, that its packets reach the peer.
type prover interface {
	Prove(ctx context.Context) error
}

// An adopter is a link that can own its control connection before Start, so
// that the peer notices even if it is closed without ever starting.
type adopter interface{ Adopt() }

// Prove shows that an RDMA link that has not been started reaches its peer.
func Prove(ctx context.Context, link transport.Link) error {
	if p, ok := link.(prover); ok {
		if err := p.Prove(ctx); err != nil {
			return fmt.Errorf("the device does not reach the peer: %w", err)
		}
	}
	return nil
}

// tryRDMA connects a queue on each side and shows that packets cross. With a
// transport left to fall back to, it gives them only a short time.
func (h *handshake) tryRDMA(ctx context.Context, last bool) (transport.Link, error) {
	link, err := h.connectRDMA()
	if err != nil {
		return link, err
	}
	if !last {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, h.node.limits.prove)
		defer cancel()
	}
	_, err = h.agree(nil, Prove(ctx, link))
	return link, err
}

func (h *handshake) connectRDMA() (transport.Link, error) {
	var (
		pending transport.Pending
		address []byte
	)
	fabric, err := h.node.firstFabric()
	if err == nil {
		h.peer.Transport = fabric.name
		pending, err = fabric.PreparePath(0)
	}
	if err == nil {
		address = pending.Address()
	}
	if address, err = h.agree(address, err); err == nil {
		// A connected queue pair takes frames and reaches registered memory by itself.
		err = h.admit()
	}
	if err != nil {
		if pending != nil {
			pending.Close()
		}
		return nil, err
	}
	link, err := pending.Connect(address, h.raw)
	_, err = h.agree(nil, err)
	return link, err
}
