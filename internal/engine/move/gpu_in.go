package move

// Data on its way into a GPU. Whatever it belongs to, it is appended to pinned
// chunks as it arrives, and the next batch takes it to its places.

import (
	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A GPUReceiver takes the data of Staged and Lent frames.
type GPUReceiver interface {
	// ToGPU handles the frame that one stands for. It passes the data to Write or
	// to a transfer on a GPU, and never touches it. It reports false if the frame
	// is not for a GPU.
	ToGPU(h transport.Header, data []byte) bool
}

type intake struct {
	writes copyQueue
	room   []byte // what is left of the last chunk of the next batch

	arrived, confirming, stored uint64 // bytes of Staged frames
}

// DispatchGPU handles a frame, and reports whether it is one of those for GPUs.
func (p *Path) DispatchGPU(h transport.Header, payload []byte, to GPUReceiver) bool {
	switch h.Op {
	case wire.Staged:
		p.onStaged(wire.Unwrap(h), payload, to)
	case wire.Stored:
		p.onStored(h.A)
	case wire.Lent:
		p.onLent(wire.Unwrap(h), payload, to)
	case wire.Returned:
		p.onReturned(h.A)
	case wire.Export:
		p.onExport(h, payload)
	case wire.Imported:
		p.onImported(h.A, wire.Result(h.Aux))
	case wire.Unexport:
		p.onUnexport(h.A)
	case wire.Dropped:
		p.onDropped(h.A)
	default:
		return false
	}
	return true
}

func (p *Path) onStaged(h transport.Header, data []byte, to GPUReceiver) {
	g := p.gpus()
	if g.arrived += uint64(len(data)); g.arrived-g.stored > wire.MaxStaged || !to.ToGPU(h, data) {
		p.Conn.Broke("it staged data beyond its credit, or not for a GPU")
		return
	}
	// Otherwise the data is in the next batch, or has been dropped and can wait for it.
	if len(g.writes.next.jobs) == 0 {
		p.confirmStaged()
	}
}

// confirmStaged returns the credit of what has arrived, once that waits no longer.
func (p *Path) confirmStaged() {
	g := p.gpu
	n := g.arrived - g.confirming
	if g.confirming = g.arrived; n > 0 {
		g.writes.afterwards(func() {
			g.stored += n
			p.Conn.Post(transport.Header{Op: wire.Stored, A: n}, nil)
		})
	}
}

// startWrites hands the chunks over to the batch that is about to start.
func (p *Path) startWrites() {
	q := &p.gpu.writes
	chunks := q.next.chunks
	p.gpu.room = nil
	q.afterwards(func() { freeChunks(chunks) })
	p.confirmStaged()
}

// PlaceStaged is [transport.Receiver.Place] for Staged frames.
func (p *Path) PlaceStaged(n int) []byte {
	room := p.gpus().makeRoom()
	return room[:min(n, len(room))]
}

func (in *intake) makeRoom() []byte {
	if len(in.room) == 0 {
		c := gpu.NewChunk()
		in.writes.uses(c)
		in.room = c.Data
	}
	return in.room
}

// freeUnused gives up a chunk that a link has read into for nothing.
func (in *intake) freeUnused() {
	if b := &in.writes.next; len(b.jobs) == 0 {
		freeChunks(b.chunks)
		b.chunks, in.room = nil, nil
	}
}

func freeChunks(chunks []*gpu.Chunk) {
	for _, c := range chunks {
		c.Free()
	}
}

// Write queues data for the bytes of c at off, which lie in r. It reports whether
// that adds to the calls of Copied that are to come.
func (p *Path) Write(r *region.Region, c *layout.Cursor, off int, data []byte, copier Copier) (isNew bool) {
	g := p.gpus()
	q := &g.writes
	isNew = q.begin(job{region: r, copier: copier, lender: g.lending})
	if g.lending != nil {
		p.Conn.Count(count.GPUPeerBytes, len(data))
		q.add(c, off, data, true)
		return isNew // onLent starts the batch when it has all the pieces
	}
	p.Conn.Count(count.GPUStagedBytes, len(data))
	for len(data) > 0 {
		n := min(len(data), len(g.makeRoom()))
		if &g.room[0] != &data[0] {
			cpu.CopyShared(g.room, data[:n])
		}
		q.add(c, off, g.room[:n], true)
		g.room, data, off = g.room[n:], data[n:], off+n
	}
	q.start()
	return isNew
}

// AfterWrites calls f once what has arrived for GPUs is in its place, which may be now.
func (p *Path) AfterWrites(f func()) { p.gpus().writes.afterwards(f) }

// Writing reports whether AfterWrites would have to wait.
func (p *Path) Writing() bool {
	return p.gpu != nil && (p.gpu.writes.busy || len(p.gpu.writes.next.jobs) > 0)
}

// flushWrites follows what the adapter has written to the buffer.
func (t *Transfer) flushWrites() {
	if t.writes || !t.OnGPU() || !t.stage.region.GPU.Info.NeedsFlush {
		return
	}
	q := &t.path.gpus().writes
	if q.begin(job{region: t.stage.region, copier: t, flush: true}) {
		t.stage.jobs++
	}
	q.start()
}
