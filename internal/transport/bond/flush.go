package bond

// A put completes when the peer's adapter has acknowledged it, which is before it is
// in memory. What follows it may come through another adapter. So a frame, a fence
// or a drain waits for a flush: an op that drains each lane on which earlier puts have
// completed. Puts that nothing follows are flushed only at each beat, and stream at the ports' rate.
//
// If the peer's adapter itself fails before that, completed puts may be lost, and their
// buffers are the caller's again. The bond then ends, as a lone link would, and lets nothing follow them.

import (
	"fmt"
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
)

var errPutsInDoubt = fmt.Errorf("%w: one of its RDMA adapters has failed, and may have lost puts that it had acknowledged", transport.ErrPeerLost)

// written says that a lane has completed puts since it was last drained.
type written struct {
	lane   *lane
	oldest uint64 // the number of the first op among them
}

func (d *device) wrote(l *lane, number uint64) {
	l.puts++
	for i := range d.written {
		if w := &d.written[i]; w.lane == l {
			w.oldest = min(w.oldest, number)
			return
		}
	}
	d.written = append(d.written, written{l, number})
}

// flush has later frames wait until the puts that were posted so far have taken effect.
func (d *device) flush() {
	if d.unflushed {
		o := d.newOp(0, nil)
		o.flushes, d.unflushed, d.holdUntil = true, false, o.number
		d.bond.handle.Heat()
	}
}

// flushed moves on a flush whose earlier ops have been retired, and reports whether it has ended.
// The writes of a lane that has failed are in memory once the peer has destroyed its end, unless it says otherwise.
func (d *device) flushed(o *op) bool {
	d.written = slices.DeleteFunc(d.written, func(w written) bool {
		switch {
		case w.oldest > o.number:
			return false
		case w.lane.dead:
			d.fenceOff(w.lane)
		default:
			o.pending++
			w.lane.rdma.Drain(laneDrain{d, w.lane, o, w.lane.puts})
		}
		return true
	})
	return o.pending == 0 && len(d.unfenced) == 0 && d.fencing == 0
}

// A laneDrain is one lane's part in a flush.
type laneDrain struct {
	device *device
	lane   *lane
	flush  *op
	puts   uint64 // of the lane, which had completed before it
}

// Complete implements [transport.Completion].
func (c laneDrain) Complete(_ uint64, err error) {
	if err != nil {
		c.lane.Fail(err)
		c.device.fenceOff(c.lane)
	} else {
		c.lane.drained = c.puts
	}
	c.device.settle(c.flush)
}
