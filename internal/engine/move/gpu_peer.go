package move

// Between the GPUs of one host, the side that the data goes to opens the source's
// allocation and copies it. No process writes to another's memory, so rights,
// leases and cancellation hold as they do for frames, whatever becomes of the peer.

import (
	"context"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

var errLenderGone = fmt.Errorf("%w: it gave up the endpoint while its GPU was being read", transport.ErrPeerLost)

type exports struct {
	exported ids.Map[*export]
	lent     ids.Table[*Transfer]
	ticket   transport.Ticket // stands for as long as the link, and so as lendings are waited for
	pieces   []layout.Span    // for one Lent frame, either way
}

// An export is a region of this side that one of the peer's GPUs has been asked to open.
type export struct {
	path               *Path
	id                 uint64
	region             *region.Region
	hold               region.Hold
	answered, imported bool
	waiting            list.List[*Transfer]
	dropped            chan struct{} // is made when the region closes
}

// export returns nil if the transfer's bytes must travel in frames.
func (t *Transfer) export() *export {
	p, r := t.path, t.stage.region
	if r == nil || t.stage.to == 0 || p.Shared == nil || len(t.stage.ahead) > 0 || !r.Exportable(p.Conn.Route.Caps.PeerWrite, p.grants.Granted(r)) {
		return nil
	}
	g, id := p.gpus(), r.ID<<8|uint64(uint8(t.stage.to))
	if x := g.exported.Get(id); x != nil || g.exported.Len() == wire.MaxExports {
		return x
	}
	if g.ticket == 0 {
		g.ticket = p.Shared.Issue()
	}
	x := &export{path: p, id: id, region: r}
	if g.ticket == 0 || !x.hold.Take(r, p.Conn.Loop, x) {
		return nil
	}
	r.Exported()
	g.exported.Set(id, x)
	env := p.Conn.Env
	handle := wire.AppendHandle(env.Scratch(), r.GPU.Handle)
	p.Conn.Post(transport.Header{Op: wire.Export, Aux: uint16(t.stage.to), A: id, B: uint64(g.ticket)}, handle)
	return x
}

func (p *Path) onImported(id uint64, result wire.Result) {
	if x := p.gpus().exported.Get(id); x != nil && !x.answered {
		x.answer(result == wire.OK)
	}
}

func (x *export) answer(imported bool) {
	for x.answered, x.imported = true, imported; !x.waiting.Empty(); {
		x.waiting.Pop().wake()
	}
}

// RegionClosed implements [region.Holder]. The driver wants a handle closed before its
// memory is freed, and closing one waits for the peer's kernels. Weft's own memory
// is simply freed later. Another library's is freed when Close returns, so that waits.
func (x *export) RegionClosed() region.Confirmation {
	x.hold.Release()
	x.answer(false)
	x.dropped = make(chan struct{})
	x.path.postGPU(wire.Unexport, 0, x.id)
	if x.region.GPU.Owned {
		return func(ctx context.Context) { x.awaitDrop(ctx.Done()) } // so that its room is usually free at once
	}
	env, peer := x.path.Conn.Env, x.path.Conn.Peer.Addr
	return func(context.Context) {
		var timeout <-chan struct{}
		if env.PeerTimeout > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), max(env.PeerTimeout, region.ConfirmTimeout))
			defer cancel()
			timeout = ctx.Done()
		}
		if !x.awaitDrop(timeout) {
			env.Log.Warn("a peer still has the GPU memory of a closed region open, so it must not be freed yet", "peer", peer)
		}
	}
}

func (x *export) awaitDrop(timeout <-chan struct{}) bool {
	select {
	case <-x.dropped:
		return true
	case <-timeout:
		return false
	}
}

// end follows the peer's close of the handle, or the end of the link.
func (x *export) end() {
	x.hold.Release()
	x.region.Unexported(x.path.Conn.Loop)
	if x.dropped != nil {
		close(x.dropped)
	}
}

func (p *Path) onDropped(id uint64) {
	if x := p.gpus().exported.Get(id); x != nil && x.dropped != nil {
		x.end()
		p.gpu.exported.Remove(id)
	}
}

// lend sends the places of the next bytes.
func (t *Transfer) lend(x *export) int {
	p, g, env := t.path, t.path.gpu, t.path.Conn.Env
	if g.lent.Len() == wire.MaxLendings {
		return conn.Blocked
	}
	h, limit := t.nextFrame(wire.MaxLent)
	if limit == conn.Blocked {
		return limit
	}
	pieces, n, base := g.pieces[:0], 0, memory.Address(t.stage.region.GPU.Names)
	for limit = min(limit, wire.MaxLent); n < limit && len(pieces) < wire.MaxLentPieces; {
		piece := t.stage.whole.Piece(t.off+n, limit-n)
		pieces = append(pieces, layout.Span{Off: int(memory.Address(piece) - base), Len: len(piece)})
		n += len(piece)
	}
	g.pieces = pieces
	lending := wire.Lending{ID: g.lent.Next(), Export: x.id, Pieces: pieces}.Append(env.Scratch())
	if !p.Conn.Send(wire.Wrap(wire.Lent, h), lending) {
		return conn.Blocked
	}
	g.lent.Add(t)
	t.stage.lendings++
	p.Conn.Count(count.GPUPeerBytes, n)
	t.sentFrame(n)
	return len(pieces) * pieceCost
}

func (p *Path) onReturned(id uint64) {
	g := p.gpus()
	t := g.lent.Get(id)
	if t == nil {
		p.Conn.Broke("it returned what was not lent")
		return
	}
	g.lent.Remove(id)
	p.Conn.Schedule()
	t.stage.lendings--
	switch {
	case t.released:
		t.settle()
	case t.stage.lendings == 0 && t.off == t.end:
		t.Finish()
	}
}

type imports struct {
	lenders  ids.Map[*lender]
	imported int     // lenders that are not closed, which may have left the map
	borrowed int     // Lent frames that have not been returned
	lending  *lender // of the one that is being handled
}

// A lender is an export of the peer.
type lender struct {
	path     *Path
	id       uint64
	ticket   transport.Ticket
	memory   gpu.Import // nil until it is open, and if it cannot be
	opening  bool
	unwanted bool
}

func (p *Path) onExport(h transport.Header, payload []byte) {
	g := p.gpus()
	handle, ok := wire.ParseHandle(payload)
	x := &lender{path: p, id: h.A, ticket: transport.Ticket(h.B), opening: true}
	device := p.Shard.Regions.GPU(wire.GPU(h.Aux).Index())
	if !ok || device == nil || p.Shared == nil || g.lenders.Get(x.id) != nil || g.imported == wire.MaxExports {
		p.Conn.Broke("an export is malformed, repeated, one too many or for a GPU that was not named")
		return
	}
	g.lenders.Set(x.id, x)
	g.imported++
	var (
		opened gpu.Import
		err    error
	)
	p.offload(func() { opened, err = device.Import(handle) }, func() {
		switch x.memory, x.opening = opened, false; {
		case x.unwanted:
			x.close()
		case err != nil:
			p.Conn.Debug("a peer's GPU memory goes through the host", err)
			p.postGPU(wire.Imported, uint16(wire.NoDevice), x.id)
		default:
			p.postGPU(wire.Imported, uint16(wire.OK), x.id)
		}
	})
}

func (p *Path) onLent(h transport.Header, payload []byte, to GPUReceiver) {
	g := p.gpus()
	l, ok := wire.ParseLending(g.pieces[:0], payload)
	x := g.lenders.Get(l.Export)
	if g.borrowed++; !ok || x == nil || x.memory == nil || g.borrowed > wire.MaxLendings {
		p.Conn.Broke("a lending is malformed, one too many or of nothing that is open")
		return
	}
	g.pieces, g.lending = l.Pieces, x
	for _, s := range l.Pieces {
		if names := x.memory.Names(); s.Off+s.Len > len(names) || !to.ToGPU(h, names[s.Off:][:s.Len]) {
			p.Conn.Broke("it lent what it has not exported, or not to a GPU")
			break
		}
		h.B += uint64(s.Len)
	}
	g.lending = nil
	g.writes.afterwards(func() {
		g.borrowed--
		p.postGPU(wire.Returned, 0, l.ID)
	})
	g.writes.start()
}

// check follows a copy. A peer that has stopped waiting for it may have used the memory again.
func (x *lender) check() error {
	if !x.path.Shared.Valid(x.ticket) {
		return errLenderGone
	}
	return nil
}

func (p *Path) onUnexport(id uint64) {
	if x := p.gpus().lenders.Get(id); x != nil {
		x.drop()
	}
}

func (x *lender) drop() {
	g := x.path.gpu
	g.lenders.Remove(x.id)
	if x.unwanted = true; !x.opening {
		g.writes.afterwards(x.close)
	}
}

func (x *lender) close() {
	p := x.path
	p.offload(func() {
		if x.memory != nil {
			x.memory.Close()
		}
	}, func() {
		p.gpu.imported--
		p.postGPU(wire.Dropped, 0, x.id)
	})
}

// linkClosed lets go of what either side has opened of the other.
func (g *gpuPath) linkClosed() {
	for x := range g.lenders.All {
		x.drop()
	}
	for x := range g.exported.All {
		x.end()
	}
	g.exports = exports{}
	g.freeUnused()
}
