package move

// Reading the pieces of a buffer on a GPU into pinned chunks, and the credit for frames
// that go to the peer's GPU.

import (
	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/gpu"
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

// A readChunk is shared by reads, so that many small ones fit.
type readChunk struct {
	*gpu.Chunk
	used, reads int
}

type gpuPiece struct {
	t     *Transfer
	chunk *readChunk
}

// ToGPU says where on the peer the buffer belongs, before Frames.
func (t *Transfer) ToGPU(to wire.GPU) {
	if to != 0 {
		if t.stage == nil {
			t.stage = new(stage)
		}
		t.stage.to = to &^ wire.StagesPuts
	}
}

// Destination returns what a peer that is asked for the data should be told.
func (t *Transfer) Destination() uint16 {
	if !t.OnGPU() {
		return 0
	}
	return uint16(wire.GPUNumbered(t.stage.region.GPU.Info.Index))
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

// emitToGPU is Emit of the next n bytes for the peer's GPU, where only so many may wait.
func (t *Transfer) emitToGPU(h transport.Header, n int) int {
	p, g := t.path, t.path.gpus()
	credit := wire.MaxStaged - int(g.sent-g.confirmed)
	if credit < min(n, p.Conn.Route.Fragment) {
		return conn.Blocked
	}
	n = p.Emit(wire.Wrap(wire.Staged, h), &t.Buf, t.off, min(n, credit), t.inPlace)
	if n != conn.Blocked {
		g.sent += uint64(n)
		if t.frame.Op == wire.Put {
			g.lastPut = g.sent
		}
	}
	return n
}

func (out *outlet) hasRoom() bool { return out.filling != nil || out.readChunks < maxReadChunks }

func (t *Transfer) readGPU() {
	out, s := &t.path.gpus().outlet, t.stage
	if len(s.ahead) == 0 {
		s.next = t.off
	}
	for s.next < t.end && len(s.ahead) < maxReads && out.hasRoom() && (len(s.ahead) == 0 || out.starved.Empty()) {
		if out.filling == nil {
			out.filling = &readChunk{Chunk: gpu.NewChunk()}
			out.readChunks++
		}
		c := out.filling
		n, _ := s.whole.Reach(s.next, min(t.end-s.next, maxRead, gpu.ChunkSize-c.used), maxReadPieces)
		pc := &piece{off: s.next, end: s.next + n, data: c.Data[c.used:][:n], gpuPiece: gpuPiece{t, c}}
		c.used, c.reads = c.used+n, c.reads+1
		if c.used == gpu.ChunkSize {
			out.filling = nil
		}
		out.reads.begin(job{region: s.region, copier: pc})
		out.reads.uses(c.Chunk)
		out.reads.add(&s.whole, pc.off, pc.data, false)
		out.reads.start()
		s.ahead, s.jobs, s.next = append(s.ahead, pc), s.jobs+1, pc.end
		t.path.Conn.Count(count.GPUStagedBytes, n)
	}
	if len(s.ahead) == 0 && t.off < t.end {
		out.starved.Push(&s.waiting, t)
	}
}

// Copied implements [Copier].
func (pc *piece) Copied(err error) {
	t := pc.t
	pc.ready = true
	if t.released {
		t.path.freePiece(pc)
	} else if err == nil && t.stage.ahead[0] == pc {
		t.wake()
	}
	t.Copied(err)
}

func (out *outlet) freeChunk(c *readChunk) {
	if c.reads--; c.reads > 0 {
		return
	}
	if out.filling == c {
		out.filling = nil
	}
	c.Free()
	for out.readChunks--; out.hasRoom() && !out.starved.Empty(); {
		out.starved.Pop().readGPU()
	}
}

func (p *Path) postGPU(op transport.Op, aux uint16, id uint64) {
	p.Conn.Post(transport.Header{Op: op, Aux: aux, A: id}, nil)
}
