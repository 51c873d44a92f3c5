package move

// Where either side of a put or get is scattered, the device gets chains of
// requests, with one doorbell and one completion for each.

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	maxChain = 64
	// postCost is what a request counts for in a budget, and among the bytes under way.
	postCost = 2 << 10
)

// A chain is requests that the device has not completed.
type chain struct {
	transfer *Transfer
	weight   int
}

// scattered reports whether either side has several runs.
func (t *Transfer) scattered() bool { return t.far != nil || !t.Buf.Buffer().Plain() }

func (t *Transfer) stepChain(int) int {
	p, rights := t.path, transport.LocalWrite
	if t.writes {
		rights = 0
	}
	if p.deviceFull() || t.inPlace && !t.register(t.Buf.Buffer().Extent(), rights) {
		return conn.Blocked
	}
	pieces, registration := t.nextChain(p.Shard.pieces[:0])
	p.Shard.pieces = pieces
	defer clear(pieces)
	if t.failed() {
		return 0
	}
	if len(pieces) == 0 {
		t.Work.Leave()
		t.deviceDone(ErrNoDevice)
		return 0
	}
	post, c := p.RDMA.GetList, p.Shard.chains.Get()
	if t.writes {
		post = p.RDMA.PutList
	}
	cpu.RaceRelease()
	taken, n := post(pieces, registration, c), 0
	if taken == 0 {
		p.Shard.chains.Put(c)
		return conn.Blocked
	}
	for _, piece := range pieces[:taken] {
		n += len(piece.Local)
	}
	weight := max(n, taken*postCost)
	*c = chain{t, weight}
	t.postedChain(weight, registration != nil)
	if t.advance(n) && t.writes && t.synced {
		t.inflight++
		p.RDMA.Drain(t)
	}
	return weight
}

// nextChain appends the next pieces that all lie in registered memory, which it
// then returns too, or all outside it. Only a vector can have both kinds.
func (t *Transfer) nextChain(pieces []transport.Piece) (_ []transport.Piece, registration transport.Registration) {
	p, registered := t.path, t.Buf.Buffer().Extent()
	if r := t.hold.Region(); r != nil {
		registered = r.Whole()
	}
	for off := t.off; off < t.end && off-t.off < maxDeviceStep && len(pieces) < maxChain; {
		local, at := t.pieceAt(off, p.deviceStep())
		inside := t.registration != nil && memory.Contains(registered, local)
		switch {
		case len(pieces) > 0 && inside != (registration != nil):
			return pieces, registration
		case inside:
			registration = t.registration
		case p.Conn.Route.Caps.MaxBounce == 0, t.OnGPU():
			return pieces, nil
		default:
			local = local[:min(len(local), p.Conn.Route.Caps.MaxBounce)]
		}
		if (!inside || t.paged) && t.faults(local) {
			t.Buf.SetFault()
			return pieces, nil
		}
		pieces = append(pieces, transport.Piece{Local: local, Remote: t.target(at)})
		off += len(local)
	}
	return pieces, registration
}

func (t *Transfer) postedChain(weight int, inPlace bool) {
	p := t.path
	t.inflight++
	p.deviceBytes += weight
	if t.touched = true; t.writes {
		p.DeviceWrites++
	}
	if t.off == 0 && !t.fetches {
		protocol := choose.RDMACopy
		if inPlace {
			protocol = choose.RDMADirect
		}
		p.Conn.Counts.Prepared(protocol, t.end, inPlace)
	}
}

// Complete implements [transport.Completion].
func (c *chain) Complete(_ uint64, err error) {
	t, p := c.transfer, c.transfer.path
	if p.deviceBytes >= maxDeviceBytes {
		p.Conn.Schedule()
	}
	p.deviceBytes -= c.weight
	*c = chain{}
	p.Shard.chains.Put(c)
	t.Complete(0, err)
}
