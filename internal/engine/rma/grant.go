package rma

// What a peer may reach on this side, from its Open until its Forget or the region's close.

import (
	"context"
	"errors"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// fragile is a bit beside a region's rights in the answer to an Open; see [region.Region.Fragile].
const fragile = 1 << 7

type grants struct {
	granted       ids.Map[*grant]
	lastReached   *grant
	servedGets    ids.Map[*servedGet]
	servedWindows int // those of servedGets that are of spans
	aim           aim
	loans         int
	waitingProbes int
	pinning       int // Opens that wait for the device
	// Opened says that an Open has arrived.
	Opened bool
}

type grant struct {
	e            *OneSided
	region       *region.Region
	size         int              // the region's
	ticket       transport.Ticket // of its loan
	hold         region.Hold
	opens        int
	failed       wire.Result // of a put into its GPU
	device       bool        // the peer's device may use it
	pinned       bool        // registration is final, though perhaps nil
	registration transport.Registration
	gets         list.List[*servedGet]
	waiting      []uint64 // the ids of Opens that wait for the region to be pinned
}

func (e *OneSided) onOpen(id uint64, payload []byte) {
	e.Opened = true
	if id == wire.SegmentName(id) || e.pinning >= wire.MaxQuestions {
		e.conn.Broke("an open has an id out of range, or is one too many")
		return
	}
	var r *region.Region
	if key, ok := wire.ParseKey(payload); ok {
		r = e.path.Shard.Regions.WithKey(key)
	}
	if r != nil && r.Access&(region.Read|region.Write|region.Atomic) == 0 {
		e.reply(id, e.tally(wire.NoRight), 0, nil)
	} else if g := e.grantFor(r); g == nil {
		e.reply(id, e.tally(wire.NoRegion), 0, nil)
	} else {
		e.loop.NoteServed() // so that this side stays awake for the accesses that follow
		g.opens++
		g.open(id)
	}
}

// Granted implements [move.Grants].
func (e *OneSided) Granted(r *region.Region) bool { return e.granted.Get(r.ID) != nil }

// grantFor returns nil if r is nil or closed.
func (e *OneSided) grantFor(r *region.Region) *grant {
	if r == nil {
		return nil
	}
	g := e.granted.Get(r.ID)
	if g == nil {
		if g = (&grant{e: e, region: r, size: r.Len()}); !g.hold.Take(r, e.loop, g) {
			return nil
		}
		e.granted.Set(r.ID, g)
	}
	return g
}

// open answers an Open, once the region is registered with the device that the peer would use.
func (g *grant) open(id uint64) {
	e, r := g.e, g.region
	info := wire.RegionInfo{Region: r.ID, Size: g.size, Access: uint8(r.Access), Skew: uint8(memory.Address(g.bytesAt(0, 1)) % 8)}
	if r.Fragile() {
		info.Access |= fragile
	}
	if (e.path.RDMA != nil || r.Access&region.DeviceAtomics != 0) && len(r.Whole()) > 0 && !g.pinned {
		if e.path.RDMA != nil {
			g.registration, g.pinned = r.Pinned(e.path.RDMA.Fabric(), region.WithRights)
		}
		if !g.pinned {
			g.pinFor(id)
			return
		}
	}
	if g.registration != nil {
		at := g.registration.Target(r.Whole())
		info.Addr, info.Key, info.Device, g.device = at.Addr, at.Key, true, true
	}
	info.Mapped = e.path.Shared != nil && r.Share(e.path.Shared, id)
	var onGPU wire.GPU
	if r.GPU != nil {
		onGPU = wire.GPUNumbered(r.GPU.Info.Index)
	}
	if r.StagesPuts() {
		onGPU |= wire.StagesPuts
	}
	answer := info.Append(e.conn.Env.Scratch())
	if !info.Mapped {
		answer = g.lend(answer)
	}
	e.reply(id, wire.OK, uint64(onGPU), answer)
}

// bytesAt returns as many of n bytes at off as lie together.
func (g *grant) bytesAt(off, n int) []byte {
	var c layout.Cursor
	c.Reset(g.region.Buffer())
	return c.Piece(off, n)
}

func (g *grant) pinFor(id uint64) {
	e := g.e
	e.pinning++
	if g.waiting = append(g.waiting, id); len(g.waiting) > 1 {
		return
	}
	var (
		fabric       transport.Fabric
		registration transport.Registration
		err          error
	)
	if e.path.RDMA != nil {
		fabric = e.path.RDMA.Fabric()
	}
	e.loop.Offload(func() {
		if fabric == nil {
			fabric, err = e.shard.devices.AtomicFabric()
		}
		if err == nil {
			registration, err = g.region.Pin(fabric, region.WithRights)
		}
	}, func() {
		if g.registration, g.pinned = registration, true; err == nil && g.region.Access&region.DeviceAtomics != 0 {
			e.atomicFabric = fabric
		}
		waiting, closed := g.waiting, g.hold.Region() == nil || errors.Is(err, transport.ErrClosed)
		if g.waiting, e.pinning = nil, e.pinning-len(waiting); err != nil && !closed {
			e.conn.Count(count.RegistrationFailures, 1)
			e.conn.Debug("a region is served by messages instead of the device", err)
		}
		for _, id := range waiting {
			if closed {
				e.reply(id, e.tally(wire.NoRegion), 0, nil)
			} else {
				g.open(id)
			}
		}
	})
}

func (e *OneSided) onForget(id uint64) {
	if g := e.granted.Get(id); g != nil {
		if g.opens--; g.opens == 0 {
			g.drop()
		}
	}
}

func (g *grant) drop() {
	for !g.gets.Empty() {
		g.gets.First().end(wire.NoRegion)
	}
	if g.e.aim.grant == g {
		g.e.aim.clear()
	}
	if g.ticket != 0 {
		g.e.loans--
		g.recall()
	}
	g.e.granted.Remove(g.region.ID)
	g.e.lastReached = nil
	g.hold.Release()
}

// RegionClosed implements [region.Holder]. A peer whose device may be using the region must confirm.
func (g *grant) RegionClosed() region.Confirmation {
	e, h := g.e, transport.Header{Op: wire.Revoke, A: g.region.ID}
	if g.drop(); !g.device {
		if e.conn.Post(h, nil); !g.recall() {
			return g.awaitRecall
		}
		return nil
	}
	q := e.newQuery(wire.Revoke)
	if err := e.conn.Err(); err != nil {
		q.Cancel(err)
	} else {
		q.id = e.queries.Add(q)
		h.B = q.id
		e.conn.Post(h, nil)
	}
	return q.awaitDevice
}

// awaitDevice waits for the peer to say that its device has stopped using a region, or else gives up the link.
func (q *query) awaitDevice(ctx context.Context) {
	l := q.e.conn
	l.Loop.Lock()
	defer l.Loop.Unlock()
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(l.Route.Caps.Failover))
	defer cancel()
	l.Loop.Await(ctx, &q.Op)
	if q.Err() != nil {
		l.Owner.AwaitLinkClosed(ctx, "stop using a region", region.ConfirmTimeout+l.Route.Caps.Failover)
	}
}
