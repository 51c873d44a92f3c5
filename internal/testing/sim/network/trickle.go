//go:build linux

package network

import (
	"time"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/transport"
)

// packet is the most of a Bulk frame that a trickling link carries at once.
const packet = 1 << 10

// Trickle limits a host's links on one rail to some bytes a second each way, or lifts
// the limit if that is zero. It spares the links that are their endpoint's only lane.
func Trickle(host *world.Host, rail, rate int) {
	world.Trace("rail %d of %s trickles at %d", rail, host.Name, rate)
	eachLink(host, rail, func(l *link) {
		if l.node.settings.Lanes < 2 {
			return
		}
		for _, end := range []*link{l, l.peer} {
			end.rate = rate
			for i := range end.coming {
				end.coming[i].due = min(end.coming[i].due, world.Elapsed())
			}
			end.arrive()
		}
	})
}

// trickle is Flush for a link that has a rate.
func (l *link) trickle() {
	to, due := l.peer, world.Elapsed()
	if n := len(to.coming); n > 0 {
		due = max(due, to.coming[n-1].due)
	}
	for _, f := range l.held {
		for more := true; more; {
			piece := f
			more = f.Op&transport.Bulk != 0 && len(f.payload) > packet
			if more {
				piece.payload, f.payload, f.B = f.payload[:packet], f.payload[packet:], f.B+packet
				l.unread += frameCost
			}
			due += time.Duration(len(piece.payload)+frameCost) * time.Second / time.Duration(l.rate)
			piece.due = due
			to.coming = append(to.coming, piece)
			world.At(due-world.Elapsed(), to.arrive)
		}
	}
	l.held = l.held[:0]
}
