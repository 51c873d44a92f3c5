package wireup

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// device is the one RDMA device of a worker.
type device struct {
	open func(name string, s config.Settings, set *poll.Set) (transport.Fabric, error)

	mu       sync.Mutex // taken before the set's lock
	fabric   transport.Fabric
	name     string
	err      error
	failedAt time.Time
	closed   bool
}

// A device that failed to open is left alone for this long, so that a burst of
// connections asks once and a passing shortage is not remembered for good.
const reopenAfter = time.Second

// Fabric returns the worker's RDMA device, which it opens on first use, or why there is none.
func (n *Node) Fabric() (transport.Fabric, error) {
	fabric, _, err := n.namedFabric()
	return fabric, err
}

func (n *Node) namedFabric() (transport.Fabric, string, error) {
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil, "", transport.ErrClosed
	case d.fabric != nil:
		return d.fabric, d.name, nil
	case d.err != nil && time.Since(d.failedAt) < reopenAfter:
		return nil, "", d.err
	}
	var reasons []string
	for _, name := range []string{nameMLX5, nameRC} {
		if n.excluded(name) != nil {
			continue
		}
		fabric, err := d.open(name, n.settings, n.set)
		if err == nil {
			d.fabric, d.name = fabric, name
			return fabric, name, nil
		}
		n.log.Debug("RDMA device not opened", "transport", name, "reason", err)
		reasons = append(reasons, err.Error())
	}
	if reasons == nil {
		return nil, "", fmt.Errorf("rc is %w", n.excluded(nameRC))
	}
	d.err, d.failedAt = errors.New(strings.Join(reasons, "; ")), time.Now()
	return nil, "", d.err
}

// CloseFabrics frees the RDMA device, once every link has been closed.
func (n *Node) CloseFabrics() {
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	if d.fabric != nil {
		n.set.Mu.Lock()
		defer n.set.Mu.Unlock()
		d.fabric.Close()
		d.fabric = nil
	}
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

func (h *handshake) connectRDMA() (link transport.Link, err error) {
	var (
		mu      = &h.node.set.Mu
		pending transport.Pending
		address []byte
	)
	fabric, name, err := h.node.namedFabric()
	if err == nil {
		h.peer.Transport = name
		mu.Lock()
		if pending, err = fabric.Prepare(); err == nil {
			address = pending.Address()
		}
		mu.Unlock()
	}
	prepared := err == nil
	if address, err = h.agree(address, err); err != nil {
		if prepared {
			mu.Lock()
			pending.Close()
			mu.Unlock()
		}
		return nil, err
	}
	mu.Lock()
	link, err = pending.Connect(address, h.raw)
	mu.Unlock()
	_, err = h.agree(nil, err)
	return link, err
}
