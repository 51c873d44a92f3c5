package rctest

import (
	"errors"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// A tap watches a simulated device for the rules that are the engine's own: the
// message window and the read credits.
type tap struct {
	rc.Device
	w       *world
	node    *node
	pairs   map[uint32]*tappedPair
	newest  *tappedPair
	reading int // bytes of reads whose completions have not been polled
}

type tappedPair struct {
	rc.QueuePair
	tap      *tap
	end      *end
	reads    []read
	frames   int
	lastSeq  uint16
	failRing bool
}

type read struct {
	seq   uint16
	bytes int
}

func (t *tap) Watch(wake func()) int {
	return t.Device.Watch(func() {
		t.node.asleep = false
		wake()
	})
}

func (t *tap) NewQueuePair() (rc.QueuePair, error) {
	q, err := t.Device.NewQueuePair()
	if err != nil {
		return nil, err
	}
	t.newest = &tappedPair{QueuePair: q, tap: t}
	t.pairs[q.Number()] = t.newest
	return t.newest, nil
}

func (t *tap) Poll(into []rc.Completion) (int, error) {
	n, err := t.Device.Poll(into)
	for _, c := range into[:n] {
		q := t.pairs[c.QueuePair]
		for !c.Received && len(q.reads) > 0 && int16(q.reads[0].seq-c.ID) <= 0 {
			q.endRead()
		}
	}
	return n, err
}

func (q *tappedPair) endRead() {
	q.tap.reading -= q.reads[0].bytes
	q.reads = q.reads[1:]
}

func (q *tappedPair) Post(r *rc.Request) {
	t, cfg := q.tap, q.tap.node.cfg
	if cfg.ReadBytes > 0 && t.reading >= cfg.ReadBytes {
		t.w.failf("read credits: a post with %d bytes of reads under way, of %d", t.reading, cfg.ReadBytes)
	}
	switch {
	case r.Op == rc.Read:
		q.reads = append(q.reads, read{r.Seq, r.Len()})
		t.reading += r.Len()
	case r.Op == rc.Send && len(r.Local) > 1: // not a pure grant
		q.frames++
		if ahead := q.frames - q.end.peer.received; cfg.Window > 0 && ahead > cfg.Window {
			t.w.failf("window: %d frames ahead of the peer, of %d", ahead, cfg.Window)
		}
	}
	if r.Seq < q.lastSeq {
		t.w.totals["wraps"]++
	}
	q.lastSeq = r.Seq
	q.QueuePair.Post(r)
}

func (q *tappedPair) Ring() error {
	if q.failRing {
		return errors.New("an injected failure")
	}
	return q.QueuePair.Ring()
}

func (q *tappedPair) Close() {
	for len(q.reads) > 0 {
		q.endRead()
	}
	q.QueuePair.Close()
}
