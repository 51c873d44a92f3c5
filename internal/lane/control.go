package lane

// Control frames (credit, replies, keepalives) are never refused, and go before all others.

import (
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// maxControl is more control frames than a correct peer can be owed.
	maxControl = 4 * wire.MaxOffers
	// An empty queue keeps room for this many.
	keptControl = 256
)

type controlQueue struct {
	frames []controlFrame
	head   int
}

type controlFrame struct {
	header  transport.Header
	payload []byte
}

func (q *controlQueue) empty() bool { return q.head == len(q.frames) }

// Clear reports whether a frame that the link takes would be in order.
func (l *Lane) Clear() bool {
	cpu.RaceRelease()
	return l.control.empty()
}

// Send is Link.Send behind any control frames.
func (l *Lane) Send(h transport.Header, payload []byte) bool {
	return l.Clear() && l.Link.Send(h, payload)
}

// Reserve is Link.Reserve behind any control frames.
func (l *Lane) Reserve(n int) []byte {
	if !l.Clear() {
		return nil
	}
	return l.Link.Reserve(n)
}

// Post sends a control frame now or as soon as it can, unless the endpoint has ended.
func (l *Lane) Post(h transport.Header, payload []byte) {
	if l.Err == nil {
		l.PostAlways(h, payload)
	}
}

// PostAlways is Post for the frames that close an endpoint.
func (l *Lane) PostAlways(h transport.Header, payload []byte) {
	q := &l.control
	switch {
	case l.LinkFailed:
	case l.Send(h, payload):
		l.FlushSoon()
	case len(q.frames)-q.head >= maxControl:
		l.Broke("it keeps asking and reads no answers")
	default:
		kept := l.Env.Buffers.Get(len(payload))
		copy(kept, payload)
		q.frames = append(q.frames, controlFrame{h, kept})
		l.refresh()
	}
}

func (l *Lane) pumpControl() {
	q := &l.control
	for ; !q.empty(); q.head++ {
		f := &q.frames[q.head]
		if !l.Link.Send(f.header, f.payload) {
			break
		}
		l.Env.Buffers.Put(f.payload)
		f.payload = nil
	}
	switch {
	case q.empty() && cap(q.frames) > keptControl:
		*q = controlQueue{}
	case q.head > 0 && 2*q.head >= len(q.frames):
		q.frames, q.head = q.frames[:copy(q.frames, q.frames[q.head:])], 0
	}
}
