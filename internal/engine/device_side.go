package engine

// An endpoint whose link has no RDMA opens a second, for device atomics alone.

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
	"github.com/weft-hpc/weft/internal/wireup"
)

type sideLinks struct {
	sideOut  transport.Link   // carries this side's atomics
	sideIn   transport.Link   // and this the peer's
	sideOld  []transport.Link // replaced during a poll, and still to be closed
	sideTurn chan struct{}    // is not nil while a goroutine connects, and is then closed
	sideErr  error            // why there is no sideOut
}

// sideReceiver serves a link that carries no frames.
type sideReceiver struct {
	e   *Endpoint
	out bool
}

func (sideReceiver) Receive(transport.Header, []byte) bool { return true }
func (sideReceiver) Place(transport.Header, int) []byte    { return nil }
func (s sideReceiver) Writable()                           { s.e.stir() }

// Fail leaves it to the peer to notice that its own link has broken.
func (s sideReceiver) Fail(err error) {
	if s.out && s.e.err == nil {
		s.e.Fail(err)
	}
}

// atomicFabric runs without the lock.
func (w *Worker) atomicFabric() (transport.Fabric, error) {
	fabric, err := w.node.Fabric()
	if err == nil && !fabric.Atomics() {
		err = errors.New("the device has no atomics")
	}
	if err != nil {
		return nil, fmt.Errorf("DeviceAtomics needs an RDMA device: %w", err)
	}
	return fabric, nil
}

// atomicDevice returns what carries device atomics to the peer, or nil.
func (e *Endpoint) atomicDevice() transport.RDMA {
	switch {
	case e.rdma != nil && e.route.caps.Atomics:
		return e.rdma
	case e.sideOut != nil:
		return e.sideOut.RDMA()
	}
	return nil
}

func (e *Endpoint) noDevice() error {
	if e.sideErr != nil {
		return fmt.Errorf("%w: %w", transport.ErrAccess, e.sideErr)
	}
	return refusal(wire.NoDevice)
}

// connectSide takes the lock. Without a device it succeeds, and atomics fail.
func (e *Endpoint) connectSide(ctx context.Context) error {
	w := e.w
	fabric, noFabric := w.atomicFabric()
	w.lock()
	defer w.unlock()
	for e.sideTurn != nil {
		turn := e.sideTurn
		w.unlock()
		select {
		case <-turn:
		case <-ctx.Done():
		}
		if w.lock(); ctx.Err() != nil {
			return describe("open", e, ctx.Err())
		}
	}
	if e.sideErr = noFabric; e.sideOut != nil || noFabric != nil || e.usable() != nil {
		return nil
	}
	w.fabric, e.sideTurn = fabric, make(chan struct{})
	defer func() {
		close(e.sideTurn)
		e.sideTurn = nil
	}()
	if e.sideErr = e.dialSide(ctx, fabric); e.sideErr != nil && ctx.Err() != nil {
		return describe("open", e, ctx.Err())
	}
	return nil
}

func (e *Endpoint) dialSide(ctx context.Context, fabric transport.Fabric) error {
	pending, err := fabric.Prepare()
	if err != nil {
		return err
	}
	o := e.question(ctx, opSide, pending.Address())
	address, err := o.address, o.err
	if e.w.freeOp(o); err == nil {
		err = e.usable()
	}
	if err != nil {
		if !e.w.stopped { // or else the fabric has taken it along
			pending.Close()
		}
		return err
	}
	link, err := pending.Connect(address, nil)
	if err != nil {
		return err
	}
	// Without a path between the devices, the first atomic would end the endpoint.
	e.w.unlock()
	err = wireup.Prove(ctx, link)
	e.w.lock()
	if err = cmp.Or(err, e.usable()); err == nil {
		err = link.Start(&e.w.set, sideReceiver{e, true})
	}
	if err != nil {
		link.Close()
		return err
	}
	e.sideOut = link
	return nil
}

func (e *Endpoint) acceptSide(pending transport.Pending, address []byte) (transport.Link, error) {
	link, err := pending.Connect(address, nil)
	if err != nil {
		return nil, err
	}
	if err := link.Start(&e.w.set, sideReceiver{e, false}); err != nil {
		e.retireSide(link)
		return nil, err
	}
	return link, nil
}

func (e *Endpoint) onSide(id uint64, peer []byte) {
	var pending transport.Pending
	err := errors.New("no region has DeviceAtomics")
	if e.w.fabric != nil && len(e.sideOld) == 0 {
		pending, err = e.w.fabric.Prepare()
	}
	if err == nil {
		address := pending.Address()
		e.retireSide(e.sideIn)
		if e.sideIn, err = e.acceptSide(pending, append([]byte(nil), peer...)); err == nil {
			e.reply(id, wire.OK, 0, address)
			return
		}
	}
	e.w.log.Debug("no link for a peer's device atomics", "peer", e.peer.Remote, "reason", err)
	e.reply(id, wire.NoDevice, 0, nil)
}

func (e *Endpoint) retireSide(link transport.Link) {
	if link != nil {
		e.sideOld = append(e.sideOld, link)
		e.stir()
	}
}

func (e *Endpoint) closeOldSide() {
	for _, link := range e.sideOld {
		link.Close()
	}
	e.sideOld = nil
}

func (e *Endpoint) closeSideLinks() {
	e.retireSide(e.sideIn)
	e.retireSide(e.sideOut)
	e.sideIn, e.sideOut = nil, nil
	e.closeOldSide()
}

// A revocation is confirmed once the side link has drained.
type revocation struct {
	e  *Endpoint
	id uint64
}

func (r revocation) Complete(uint64, error) {
	r.e.post(transport.Header{Op: wire.Revoked, A: r.id}, nil)
}

// confirmRevoke tells the owner when no device of this side uses its region any more.
func (e *Endpoint) confirmRevoke(id uint64) {
	if e.sideOut != nil {
		e.sideOut.RDMA().Drain(revocation{e, id})
		return
	}
	if e.rdma != nil {
		e.rdma.Fence()
	}
	revocation{e, id}.Complete(0, nil)
}
