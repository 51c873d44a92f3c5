package move

// The copies to and from a GPU are queued here, and made in batches. An endpoint has
// a queue for each direction: gpu_in.go fills one and gpu_out.go the other.

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

// gpuPath is what a path needs once either side has used a GPU.
type gpuPath struct {
	intake
	outlet
	exports
	imports
}

func (p *Path) gpus() *gpuPath {
	if p.gpu == nil {
		p.gpu = new(gpuPath)
		p.gpu.writes.path, p.gpu.reads.path, p.gpu.writes.starting = p, p, p.startWrites
	}
	return p.gpu
}

func (p *Path) keyOnGPU(op choose.Operation, flags choose.Flags, buf layout.Buffer, remote choose.Memory) choose.Key {
	info, class := region.OfGPU(buf).GPU.Info, layout.Scattered
	if buf.Pieces() == 1 {
		class = layout.Contiguous
	}
	return choose.NewKey(op, flags, class, buf.Pieces(), choose.GPU, remote, info.Direct && p.RDMA != nil).OnGPU(info.Index)
}

// A Copier hears how its copies went, once for each job. It must be comparable.
type Copier interface{ Copied(err error) }

// A job is the copies of one copier, which follow each other in a batch.
type job struct {
	region *region.Region // whose close waits for it
	copier Copier
	end    int  // of its copies
	flush  bool // it has none, and makes an adapter's writes visible instead
	lender *lender
	err    error
}

type batch struct {
	jobs   []job
	copies []gpu.Copy
	chunks []*gpu.Chunk // that the copies use
	after  []func()
}

// A copyQueue has one batch under way, and gathers the next meanwhile. So a lone
// copy starts at once, and the busier the GPU is, the fewer calls it gets.
type copyQueue struct {
	path          *Path
	next, running batch
	busy          bool
	starting      func() // sees each batch before it starts, unless it is nil
}

// begin readies the next batch for copies like j's, and reports whether that took a new job.
func (q *copyQueue) begin(j job) (isNew bool) {
	b := &q.next
	j.end = len(b.copies)
	if n := len(b.jobs); n > 0 && b.jobs[n-1] == j {
		return false
	}
	b.jobs = append(b.jobs, j)
	return true
}

// add adds to the job that was begun last the copies between flat and the bytes of c at off.
func (q *copyQueue) add(c *layout.Cursor, off int, flat []byte, toGPU bool) {
	b := &q.next
	for len(flat) > 0 {
		piece := c.Piece(off, len(flat))
		dst, src := memory.Address(flat), memory.Address(piece)
		if toGPU {
			dst, src = src, dst
		}
		b.add(gpu.Copy{Dst: dst, Src: src, Len: len(piece)})
		flat, off = flat[len(piece):], off+len(piece)
	}
}

func (b *batch) add(c gpu.Copy) {
	j, start := &b.jobs[len(b.jobs)-1], 0
	if len(b.jobs) > 1 {
		start = b.jobs[len(b.jobs)-2].end
	}
	if j.end > start {
		// Two chunks never touch, and two imports are never in one job.
		if last := &b.copies[j.end-1]; last.Dst+uint64(last.Len) == c.Dst && last.Src+uint64(last.Len) == c.Src {
			last.Len += c.Len
			return
		}
	}
	b.copies = append(b.copies, c)
	j.end++
}

// uses has the next batch pin a chunk.
func (q *copyQueue) uses(c *gpu.Chunk) {
	if b := &q.next; len(b.chunks) == 0 || b.chunks[len(b.chunks)-1] != c {
		b.chunks = append(b.chunks, c)
	}
}

// afterwards calls f once the copies that are queued have ended, which may be now.
func (q *copyQueue) afterwards(f func()) {
	switch {
	case len(q.next.jobs) > 0:
		q.next.after = append(q.next.after, f)
	case q.busy:
		q.running.after = append(q.running.after, f)
	default:
		f()
	}
}

// start starts the next batch, unless one is under way.
func (q *copyQueue) start() {
	if q.busy || len(q.next.jobs) == 0 {
		return
	}
	if q.starting != nil {
		q.starting()
	}
	q.busy, q.running, q.next = true, q.next, q.running
	q.path.offload(q.running.run, q.ended)
}

// run makes the copies, without the lock. Neighbouring jobs of one region share a call.
func (b batch) run() {
	for jobs, start := b.jobs, 0; len(jobs) > 0; {
		n, flush := 0, false
		for ; n < len(jobs) && jobs[n].region == jobs[0].region; n++ {
			flush = flush || jobs[n].flush
		}
		copies := b.copies[start:jobs[n-1].end]
		err := jobs[0].region.UseGPU(func(m *gpu.Memory) error { return b.copy(m, copies, flush) })
		if errors.Is(err, transport.ErrClosed) {
			err = errMemoryClosed
		} else if err != nil {
			err = fmt.Errorf("%w: %w", gpu.ErrCopy, err)
		}
		for i := range n {
			jobs[i].err = err
		}
		jobs, start = jobs[n:], start+len(copies)
	}
}

func (b batch) copy(m *gpu.Memory, copies []gpu.Copy, flush bool) (err error) {
	for _, c := range b.chunks {
		if err := c.Pin(m.Device); err != nil {
			return err
		}
	}
	if len(copies) > 0 {
		err = m.Copy(copies)
	}
	if flush && err == nil {
		err = m.Device.Flush()
	}
	return err
}

func (q *copyQueue) ended() {
	b := &q.running
	for _, j := range b.jobs {
		if j.err == nil && j.lender != nil {
			j.err = j.lender.check()
		}
		j.copier.Copied(j.err)
	}
	for i := 0; i < len(b.after); i++ { // which may grow meanwhile
		b.after[i]()
	}
	clear(b.jobs)
	clear(b.chunks)
	clear(b.after)
	q.busy, *b = false, batch{b.jobs[:0], b.copies[:0], b.chunks[:0], b.after[:0]}
	q.start()
}

// trim lets go of the memory of an idle queue.
func (q *copyQueue) trim() {
	if !q.busy && len(q.next.jobs)+len(q.next.chunks) == 0 {
		q.next, q.running = batch{}, batch{}
	}
}

// Trim gives back what an idle endpoint has kept.
func (p *Path) Trim() {
	if g := p.gpu; g != nil {
		g.freeUnused()
		g.writes.trim()
		g.reads.trim()
	}
}
