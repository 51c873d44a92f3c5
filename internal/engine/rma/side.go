package rma

// An endpoint whose link has no RDMA connects a side link for device atomics.
// Connecting can take a second, and so is done off the lock.

import (
	"bytes"
	"context"
	"fmt"

	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

type sides struct {
	own, peers   *conn.Side
	connecting   chan struct{} // is not nil while a goroutine connects own, and is then closed
	accepting    bool
	sideErr      error            // why there is no own
	atomicFabric transport.Fabric // of the regions with DeviceAtomics that the peer has opened
}

// atomicDevice returns what carries device atomics to the peer, or nil.
func (e *OneSided) atomicDevice() transport.RDMA {
	switch {
	case e.path.RDMA != nil && e.conn.Route.Caps.Atomics:
		return e.path.RDMA
	case e.own != nil:
		return e.own.RDMA()
	}
	return nil
}

func (e *OneSided) noDevice() error {
	if e.sideErr != nil {
		return fmt.Errorf("%w: %w", transport.ErrAccess, e.sideErr)
	}
	return refusal(wire.NoDevice)
}

// connectSide takes the lock. Without a device it succeeds, and atomics fail.
func (e *OneSided) connectSide(ctx context.Context) error {
	fabric, noFabric := e.shard.devices.AtomicFabric()
	e.loop.Lock()
	defer e.loop.Unlock()
	for e.connecting != nil {
		turn := e.connecting
		e.loop.Unlock()
		select {
		case <-turn:
		case <-ctx.Done():
		}
		if e.loop.Lock(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if e.sideErr = noFabric; e.own != nil || noFabric != nil || e.conn.Usable() != nil {
		return nil
	}
	e.connecting = make(chan struct{})
	e.loop.Unlock()
	link, err := e.dialSide(ctx, fabric)
	if e.loop.Lock(); err == nil {
		e.own, err = e.conn.StartSide(link, conn.OwnAtomics)
	}
	close(e.connecting)
	if e.connecting, e.sideErr = nil, err; err != nil {
		return ctx.Err()
	}
	return nil
}

// dialSide runs without the lock.
func (e *OneSided) dialSide(ctx context.Context, fabric transport.Fabric) (transport.Link, error) {
	pending, err := fabric.PreparePath(0)
	if err != nil {
		return nil, err
	}
	address := pending.Address()
	e.loop.Lock()
	q, err := e.query(ctx, wire.Side, address)
	if e.loop.Unlock(); err != nil {
		pending.Close()
		return nil, err
	}
	link, err := pending.Connect(q.payload, nil)
	if err != nil {
		return nil, err
	}
	// Without a path between the devices, the first atomic would end the endpoint.
	if err := e.shard.devices.Prove(ctx, link); err != nil {
		e.loop.Lock()
		defer e.loop.Unlock()
		e.conn.Discard(link)
		return nil, err
	}
	return link, nil
}

func (e *OneSided) onSide(id uint64, payload []byte) {
	refuse := func(err error) {
		e.conn.Debug("no link for a peer's device atomics", err)
		e.reply(id, wire.NoDevice, 0, nil)
	}
	fabric, peer := e.atomicFabric, bytes.Clone(payload)
	if fabric == nil || e.accepting {
		refuse(errNoAtomics)
		return
	}
	var (
		link    transport.Link
		address []byte
		err     error
	)
	e.accepting = true
	e.loop.Offload(func() {
		var pending transport.Pending
		if pending, err = fabric.PreparePath(0); err == nil {
			address = pending.Address()
			link, err = pending.Connect(peer, nil)
		}
	}, func() {
		if e.accepting = false; err == nil {
			e.peers.Retire()
			e.peers, err = e.conn.StartSide(link, conn.PeerAtomics)
		}
		if err != nil {
			refuse(err)
		} else {
			e.reply(id, wire.OK, 0, address)
		}
	})
}

func (e *OneSided) closeSides() {
	e.own.Close()
	e.peers.Close()
	e.own, e.peers = nil, nil
}

// A confirmation tells the owner of a closed region that no device of this side uses it any more.
type confirmation struct {
	e  *OneSided
	id uint64
}

// Complete implements [transport.Completion].
func (c confirmation) Complete(uint64, error) { c.e.reply(c.id, wire.OK, 0, nil) }

func (e *OneSided) confirmRevoke(id uint64) {
	if e.own != nil {
		e.own.RDMA().Drain(confirmation{e, id})
		return
	}
	if e.path.RDMA != nil {
		e.path.RDMA.Fence()
	}
	confirmation{e, id}.Complete(0, nil)
}
