package bond

// A copy of a frame does no harm, but an RDMA transfer that ends late would write to
// memory that has since been reused. So the transfers of a slow port move to the others
// only when its lane is given up, and that is judged at each beat.

import (
	"errors"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

var errOverdue = errors.New("its transfers take far longer than another port's")

// A tally counts a lane's tasks, which end in the order that they started.
type tally struct {
	started, finished uint64
	atomics           int // under way

	due   uint64 // how many had started at dueAt
	dueAt time.Duration
}

func (t *tally) start(right transport.Rights) {
	t.started++
	if right == transport.RemoteAtomic {
		t.atomics++
	}
}

func (t *tally) finish(right transport.Rights) {
	t.finished++
	if right == transport.RemoteAtomic {
		t.atomics--
	}
}

// abandonSlowPorts gives up the lanes that still have tasks of an earlier beat, while another
// port has nothing left to do. It spares one with an atomic, which could not be repeated.
func (b *Bond) abandonSlowPorts(now time.Duration) {
	for i := range b.slots {
		switch l := b.slots[i].lane; {
		case l == nil:
		case l.tasks.finished >= l.tasks.due:
			l.tasks.due, l.tasks.dueAt = l.tasks.started, now
		case l.tasks.atomics == 0 && slices.ContainsFunc(b.carriers, func(other *lane) bool { return other.couldRelieve(l, now) }):
			b.abandon(l, errOverdue)
		}
	}
}

// couldRelieve reports whether l is an idle port that works, and would have done the other lane's tasks several times over.
func (l *lane) couldRelieve(other *lane, now time.Duration) bool {
	since := other.tasks.dueAt
	if l.rdma == nil || l.tasks.finished < l.tasks.started || l.trip == 0 || l.answered < since {
		return false
	}
	return now-since > slowFactor*(l.trip+time.Duration(l.transfers.cost()*float64(other.transfers.flying)))
}
