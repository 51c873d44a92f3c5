package rma

// The owner's side of puts into a GPU. They take effect some time after they have
// arrived, so a Probe waits for them here, and a fence on the other side.

import (
	"errors"

	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// describeGPU returns the B of the answer to an Open.
func (g *grant) describeGPU() uint64 {
	m := g.region.GPU
	if m == nil {
		return 0
	}
	word := wire.GPUNumbered(m.Info.Index)
	if g.region.StagesPuts() {
		word |= wire.StagesPuts
	}
	return uint64(word)
}

// ToGPU is [move.GPUReceiver.ToGPU] for this package's frames.
func (e *OneSided) ToGPU(h transport.Header, data []byte) bool {
	switch n := uint64(len(data)); h.Op {
	case wire.GetData:
		t, off := e.getting(h)
		if t != nil && !t.OnGPU() {
			return false
		}
		t.Store(off, data)
	case wire.Put:
		e.conn.NoteArrived(int(n))
		g, result := e.reach(h.A, region.Write, h.B, n)
		if e.tally(result) == wire.OK {
			return g.write(g.region.Buffer(), h.B, data, h.Aux&wire.PutQuiet != 0)
		}
		e.refusePut(h, result)
	case wire.SpanData:
		e.conn.NoteArrived(int(n))
		if a := &e.aim; a.grant != nil {
			return wire.Within(h.B, n, a.window.Len()) && a.grant.write(a.window.Buffer(), h.B, data, true)
		}
	default:
		return false
	}
	return true
}

func (g *grant) write(buf layout.Buffer, off uint64, data []byte, quiet bool) bool {
	if !buf.OnGPU() {
		return false
	}
	var c layout.Cursor
	c.Reset(buf)
	g.e.path.Write(g.region, &c, int(off), data, gpuPuts{g, quiet})
	return true
}

// gpuPuts hears how the puts of a grant went.
type gpuPuts struct {
	*grant
	quiet bool
}

// Copied implements [move.Copier]. A batch does not say whose bytes it failed at,
// so every later Probe of the region reports the failure.
func (p gpuPuts) Copied(err error) {
	e, result := p.e, wire.NoRegion
	if err == nil {
		e.loop.NoteServed()
		return
	}
	if !errors.Is(err, transport.ErrClosed) {
		p.failed, result = wire.NoCopy, wire.NoCopy
		e.conn.Debug("a put did not reach the GPU", err)
	}
	if e.tally(result); !p.quiet {
		e.fault(result, p.region.ID)
	}
}

// probeLater answers a Probe once the puts before it are in the GPU.
func (e *OneSided) probeLater(id, regionID uint64) {
	if e.waitingProbes++; e.waitingProbes > wire.MaxQuestions {
		e.conn.Broke("a probe is one too many")
		return
	}
	e.path.AfterWrites(func() {
		e.waitingProbes--
		e.answerProbe(id, regionID)
	})
}
