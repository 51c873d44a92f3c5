package conn

// Control frames (credit, replies, keepalives) are never refused, and go before all others.

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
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
func (c *Conn) Clear() bool {
	cpu.RaceRelease()
	return c.control.empty()
}

// Send is Link.Send behind any control frames.
func (c *Conn) Send(h transport.Header, payload []byte) bool {
	return c.Clear() && c.Link.Send(h, payload)
}

// Reserve is Link.Reserve behind any control frames.
func (c *Conn) Reserve(n int) []byte {
	if !c.Clear() {
		return nil
	}
	return c.Link.Reserve(n)
}

// SendMessage is the one-frame send of messages, calls and answers. It counts the message, and
// sees to it that it is flushed. The caller has checked that nothing waits before it.
func (c *Conn) SendMessage(h transport.Header, data []byte, flags choose.Flags) bool {
	cpu.RaceRelease()
	if !c.Link.Send(h, data) {
		return false
	}
	c.noteSent(len(data))
	if c.Batches {
		c.Release(flags)
	}
	return true
}

// SendOrDefer is SendMessage for a caller whose flags may let the link hold the frame back.
func (c *Conn) SendOrDefer(h transport.Header, data []byte, flags choose.Flags) bool {
	cpu.RaceRelease()
	if flags&choose.More == 0 || !c.defers(h, data) {
		return c.SendMessage(h, data, flags)
	}
	c.noteSent(len(data))
	return true
}

// CommitMessage is SendMessage for one that has been written into the room from Reserve.
func (c *Conn) CommitMessage(h transport.Header, flags choose.Flags) {
	c.Link.Commit(h)
	c.noteSent(int(h.B))
	if c.Batches {
		c.Release(flags)
	}
}

// SendJoined is SendMessage for data behind a header.
func (c *Conn) SendJoined(h transport.Header, header, data []byte, flags choose.Flags) bool {
	if len(header) == 0 {
		return c.SendOrDefer(h, data, flags)
	}
	room := c.Reserve(len(header) + len(data))
	if room != nil {
		copy(room[copy(room, header):], data)
		c.CommitMessage(h, flags)
	}
	return room != nil
}

func (c *Conn) noteSent(size int) {
	c.issued++
	c.Counts.SentOneFrame(c.Route.OneFrame(size), size)
}

// Post sends a control frame now or as soon as it can, unless the endpoint has ended.
func (c *Conn) Post(h transport.Header, payload []byte) {
	if c.err == nil {
		c.PostAlways(h, payload)
	}
}

// PostWithNext is Post for a frame that can wait for the next, for any poll or for a tick.
func (c *Conn) PostWithNext(h transport.Header) {
	if c.Batches && c.err == nil && c.Send(h, nil) {
		c.Release(choose.More)
	} else {
		c.Post(h, nil)
	}
}

// PostAlways is Post for the frames that close an endpoint.
func (c *Conn) PostAlways(h transport.Header, payload []byte) {
	q := &c.control
	switch {
	case c.linkFailed:
	case c.Send(h, payload):
		c.FlushSoon()
	case len(q.frames)-q.head >= maxControl:
		c.Broke("it keeps asking and reads no answers")
	default:
		kept := c.Env.Buffers.Get(len(payload))
		copy(kept, payload)
		q.frames = append(q.frames, controlFrame{h, kept})
		c.refresh()
	}
}

func (c *Conn) pumpControl() {
	q := &c.control
	for ; !q.empty(); q.head++ {
		f := &q.frames[q.head]
		if !c.Link.Send(f.header, f.payload) {
			break
		}
		c.Env.Buffers.Put(f.payload)
		f.payload = nil
	}
	switch {
	case q.empty() && cap(q.frames) > keptControl:
		*q = controlQueue{}
	case q.head > 0 && 2*q.head >= len(q.frames):
		q.frames, q.head = q.frames[:copy(q.frames, q.frames[q.head:])], 0
	}
}
