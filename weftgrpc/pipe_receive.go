package weftgrpc

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/weft-hpc/weft"
)

// onFrame is the inline handler of both directions.
func onFrame(m *weft.Message) {
	if len(m.Header) < frameHeaderSize {
		return
	}
	pipes.RLock()
	p := pipes.byKey[pipeKey{m.From, uint16(m.Tag), binary.LittleEndian.Uint64(m.Header[2:])}]
	pipes.RUnlock()
	if p == nil {
		return // The stream has ended here.
	}
	var err error
	switch m.Header[0] {
	case frameCredit:
		p.onCredit(int(binary.LittleEndian.Uint32(m.Header[10:])))
	case frameMessage:
		err = p.onMessage(m, m.Header[1] != 0)
	case frameHeader:
		err = p.onHeader(m)
	case frameLast:
		err = p.onLast()
	}
	if err != nil {
		p.fail(err)
	}
}

func (p *pipe) onMessage(m *weft.Message, stalled bool) error {
	p.mu.Lock()
	room := p.room
	p.room -= cost(m.Len)
	readNow := p.room >= 0 || m.Len <= longMessage || p.ended
	p.mu.Unlock()
	f := frame{size: m.Len}
	switch {
	case room <= 0:
		return errBrokenStream
	case m.Len > p.maxRecv: // The reader finds this out in its turn.
	case readNow:
		f = readFrame(m)
	default:
		f.kept = &keptMessage{m: m.Keep()}
	}
	p.mu.Lock()
	closed := p.closed
	if !closed {
		if p.next > len(p.queue)/2 {
			n := copy(p.queue, p.queue[p.next:])
			clear(p.queue[n:])
			p.queue, p.next = p.queue[:n], 0
		}
		p.queue, p.stalled = append(p.queue, f), p.stalled || stalled
		p.arrived++
	}
	p.unlockAndWake(&p.readers)
	if closed {
		f.discard()
	}
	return nil
}

func (p *pipe) onHeader(m *weft.Message) error {
	p.mu.Lock()
	first := p.arrived == 0
	p.mu.Unlock()
	if !first || p.inbox != idToClient || m.Len > maxHead {
		return errBrokenStream
	}
	f := readFrame(m)
	p.mu.Lock()
	p.header = &f
	p.arrived++
	p.unlockAndWake(&p.readers)
	return nil
}

func (p *pipe) onLast() error {
	if p.inbox != idToServer {
		return errBrokenStream
	}
	p.mu.Lock()
	p.ended, p.total = true, p.arrived
	p.unlockAndWake(&p.readers)
	return nil
}

// answered tells a client's pipe that the server has sent this many frames, and has stopped
// receiving. Kept messages have arrived by now, and are read since the endpoint may close next.
func (p *pipe) answered(total uint64) {
	p.mu.Lock()
	p.ended, p.total = true, total
	unread := slices.Clone(p.queue[p.next:])
	p.unlockAndWake(&p.readers, &p.writers)
	for _, f := range unread {
		if f.kept != nil {
			f.kept.read()
		}
	}
}

// complete reports whether all that the peer sends has arrived.
func (p *pipe) complete() bool { return p.ended && p.arrived >= p.total }

// receiveHeader waits for the server's header, and returns nil if none came before the end.
// One goroutine may call it, once.
func (p *pipe) receiveHeader() (*buffer, error) {
	p.mu.Lock()
	err := p.await(&p.readers, func() bool { return p.arrived > 0 || p.complete() })
	f := p.header
	p.mu.Unlock()
	if f == nil {
		return nil, err
	}
	return p.finish(*f)
}

// receive returns the next message, which the caller frees, or io.EOF after the last.
func (p *pipe) receive() (*buffer, error) {
	p.mu.Lock()
	p.starved = p.starved || p.next == len(p.queue)
	err := p.await(&p.readers, func() bool { return p.next < len(p.queue) || p.complete() })
	if err == nil && p.next == len(p.queue) {
		err = io.EOF
	}
	if err != nil {
		p.mu.Unlock()
		return nil, err
	}
	f := p.queue[p.next]
	p.queue[p.next] = frame{}
	p.next++
	if f.size > p.maxRecv {
		p.mu.Unlock()
		return nil, errTooLong(f.size, p.maxRecv)
	}
	credit := p.repay(cost(f.size))
	p.mu.Unlock()
	if f.kept != nil {
		f = f.kept.read()
	}
	if credit > 0 {
		p.start(frameCredit, false, credit, nil)
	}
	return p.finish(f)
}

// finish waits for a frame's data.
func (p *pipe) finish(f frame) (*buffer, error) {
	if f.buf == nil {
		return nil, errClientClosed // Only closing discards a frame.
	}
	if _, err := f.request.Wait(p.ctx); err != nil {
		return nil, transportError(err)
	}
	return f.buf, nil
}

// repay returns the credit to give now that a message has been received. The window
// doubles if both sides have had to wait, since it is then what holds them up.
func (p *pipe) repay(received int) (credit int) {
	p.owed += received
	if p.owed < p.window/4 || p.ended {
		return 0
	}
	credit = p.owed
	if p.starved && p.stalled && p.window < maxWindow {
		if widened.Add(int64(p.window)) <= maxWidened {
			credit += p.window
			p.window *= 2
		} else {
			widened.Add(-int64(p.window))
		}
		p.starved, p.stalled = false, false
	}
	p.owed = 0
	p.room += credit
	return credit
}
