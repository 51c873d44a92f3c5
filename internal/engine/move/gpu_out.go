package move

// Sending in frames, where either side's memory is on a GPU. This side's is read
// ahead into pinned chunks, so that copying and sending overlap.

import (
	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// A transfer has up to maxReads reads, of maxRead bytes in maxReadPieces pieces.
	maxReads      = 4
	maxRead       = 512 << 10
	maxReadPieces = 1024
	// An endpoint's reads lie in at most this many chunks.
	maxReadChunks = 8
)

type outlet struct {
	reads      copyQueue
	filling    *readChunk
	readChunks int
	starved    list.List[*Transfer] // wait for a chunk

	sent, confirmed uint64 // bytes of Staged frames
	lastPut         uint64 // sent, after the last of a put
}

type sending struct {
	to       wire.GPU // the peer's, or zero
	ahead    []*read  // of the bytes from off on, in order
	lendings int      // that the peer has not returned
	pulled   bool     // a range of an offer is still to be sent
	parked   bool
	waiting  list.Node[*Transfer]
}

// A readChunk is shared by reads, so that many small ones fit.
type readChunk struct {
	*gpu.Chunk
	used, reads int
}

// A read is some of a transfer's bytes, in a chunk.
type read struct {
	t     *Transfer
	chunk *readChunk
	data  []byte // not yet sent
	ready bool
}

// ToGPU says where on the peer the buffer belongs, before Frames.
func (t *Transfer) ToGPU(to wire.GPU) {
	if to != 0 {
		t.gpus().to = to &^ wire.StagesPuts
	}
}

// Destination returns what a peer that is asked for the data should be told.
func (t *Transfer) Destination() uint16 {
	if !t.OnGPU() {
		return 0
	}
	return uint16(wire.GPUNumbered(t.gpu.region.GPU.Info.Index))
}

// PutsStored reports whether the puts that have left for the peer's GPUs have taken effect.
func (p *Path) PutsStored() bool { return p.gpu == nil || p.gpu.confirmed >= p.gpu.lastPut }

func (p *Path) onStored(n uint64) {
	g := p.gpus()
	if n > g.sent-g.confirmed {
		p.Conn.Broke("it stored more than was sent")
		return
	}
	g.confirmed += n
	p.Conn.Schedule()
}

// stepGPU is stepFrames for such a transfer.
func (t *Transfer) stepGPU(budget int) int {
	p, g := t.path, t.path.gpus()
	if x := t.export(); x != nil && !x.answered {
		return t.park(&x.waiting)
	} else if x != nil && x.imported {
		return t.lend(x)
	}
	src, off, limit, inPlace := &t.Buf, t.off, t.end-t.off, t.inPlace
	if t.OnGPU() {
		if t.readAhead(); len(t.gpu.ahead) == 0 {
			return t.park(&g.starved)
		}
		first := t.gpu.ahead[0]
		if !first.ready {
			return t.park(nil)
		}
		var staged layout.Cursor
		staged.Reset(layout.Bytes(first.data))
		src, off, limit, inPlace = &staged, 0, len(first.data), p.Gathers(staged.Buffer(), len(first.data))
	}
	if t.gpu.to != 0 {
		credit := wire.MaxStaged - int(g.sent-g.confirmed)
		if credit < min(limit, p.Conn.Route.Fragment) {
			return conn.Blocked
		}
		limit = min(limit, credit)
	}
	h, n := t.nextFrame(conn.Turn)
	if n == conn.Blocked {
		return n
	}
	if t.gpu.to != 0 {
		h = wire.Wrap(wire.Staged, h)
	}
	n, runs := src.Reach(off, min(n, limit, budget), budget/pieceCost+1)
	if n = p.Emit(h, src, off, n, inPlace); t.failed() {
		return 0
	}
	if n == conn.Blocked {
		return n
	}
	t.sentStaged(n)
	if t.sentFrame(n) {
		t.gpu.pulled = false
		t.sink.Moved(nil)
	}
	return n + runs*pieceCost
}

func (t *Transfer) sentStaged(n int) {
	if g := t.path.gpu; t.gpu.to != 0 {
		if g.sent += uint64(n); t.frame.Op == wire.Put {
			g.lastPut = g.sent
		}
	}
	if t.OnGPU() {
		first := t.gpu.ahead[0]
		if first.data = first.data[n:]; len(first.data) == 0 {
			t.gpu.ahead = append(t.gpu.ahead[:0], t.gpu.ahead[1:]...)
			t.path.freeRead(first)
		}
	}
}

func (out *outlet) hasRoom() bool { return out.filling != nil || out.readChunks < maxReadChunks }

// readAhead starts as many reads as there is room for. A transfer that has one
// leaves the room to those that have none.
func (t *Transfer) readAhead() {
	out, g, off := &t.path.gpu.outlet, t.gpu, t.off
	for _, r := range g.ahead {
		off += len(r.data)
	}
	for off < t.end && len(g.ahead) < maxReads && out.hasRoom() && (len(g.ahead) == 0 || out.starved.Empty()) {
		if out.filling == nil {
			out.filling = &readChunk{Chunk: gpu.NewChunk()}
			out.readChunks++
		}
		c := out.filling
		n, _ := t.Buf.Reach(off, min(t.end-off, maxRead, gpu.ChunkSize-c.used), maxReadPieces)
		r := &read{t: t, chunk: c, data: c.Data[c.used:][:n]}
		if c.used, c.reads = c.used+n, c.reads+1; c.used == gpu.ChunkSize {
			out.filling = nil
		}
		out.reads.begin(job{region: g.region, copier: r})
		out.reads.uses(c.Chunk)
		out.reads.add(&t.Buf, off, r.data, false)
		out.reads.start()
		g.ahead, g.jobs, off = append(g.ahead, r), g.jobs+1, off+n
		t.path.Conn.Count(count.GPUStagedBytes, n)
	}
}

// Copied implements [Copier].
func (r *read) Copied(err error) {
	t := r.t
	if r.ready = true; t.released {
		t.path.freeRead(r)
	} else if err == nil && t.gpu.ahead[0] == r {
		t.wake()
	}
	t.Copied(err)
}

func (p *Path) freeRead(r *read) {
	out, c := &p.gpu.outlet, r.chunk
	if c.reads--; c.reads > 0 {
		return
	}
	if out.filling == c {
		out.filling = nil
	}
	c.Free()
	for out.readChunks--; out.hasRoom() && !out.starved.Empty(); {
		out.starved.Pop().readAhead()
	}
}

// stopSending is part of Release. Reads that are under way free themselves.
func (t *Transfer) stopSending() {
	g := t.gpu
	g.parked = false
	g.waiting.Remove()
	for _, r := range g.ahead {
		if r.ready {
			t.path.freeRead(r)
		}
	}
	g.ahead = nil
}

func (p *Path) postGPU(op transport.Op, aux uint16, id uint64) {
	p.Conn.Post(transport.Header{Op: op, Aux: aux, A: id}, nil)
}
