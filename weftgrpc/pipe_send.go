package weftgrpc

import (
	"context"
	"encoding/binary"
	"io"
	"slices"

	"github.com/weft-hpc/weft"
)

func (p *pipe) onCredit(n int) {
	p.mu.Lock()
	p.accepted, p.credit = true, min(p.credit+n, maxWindow)
	p.unlockAndWake(&p.writers)
}

// start sends a frame. One that fails to leave has lost its endpoint, which ends the stream's call.
func (p *pipe) start(kind byte, stalled bool, credit int, data []byte) weft.Request {
	header := [frameHeaderSize]byte{kind}
	if stalled {
		header[1] = 1
	}
	binary.LittleEndian.PutUint64(header[2:], p.stream)
	binary.LittleEndian.PutUint32(header[10:], uint32(credit))
	outbox := idToServer
	if p.inbox == idToServer {
		outbox = idToClient
	}
	return p.ep.StartActive(outbox, header[:], weft.Bytes(data))
}

// accept tells the client that it may send. It waits for that because a call that is
// refused can then go to another server with nothing to repeat.
func (p *pipe) accept() { p.start(frameCredit, false, 0, nil) }

// awaitAccept waits until the server has taken the stream, or answered its call.
func (p *pipe) awaitAccept() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.await(&p.writers, func() bool { return p.accepted || p.ended })
}

// send takes over buf, and does not wait for it to leave. A message first waits for
// credit. A client gets io.EOF once the server has answered.
func (p *pipe) send(kind byte, buf *buffer) error {
	unwanted := func() bool { return p.ended && p.inbox == idToClient }
	p.mu.Lock()
	stalled := p.credit <= 0
	err := p.await(&p.writers, func() bool { return p.credit > 0 || kind != frameMessage || unwanted() })
	if err == nil && unwanted() {
		err = io.EOF
	}
	if kind == frameMessage {
		p.credit, p.sentLately = p.credit-cost(len(buf.b)), true
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}

	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	if p.drained {
		return transportError(context.Canceled)
	}
	p.leaving = append(p.leaving, frame{buf: buf, request: p.start(kind, stalled, 0, buf.b)})
	p.sent++
	left := 0
	for left < len(p.leaving) && p.leaving[left].request.Ready() && err == nil {
		_, err = p.finish(p.leaving[left])
		p.leaving[left].buf.free()
		left++
	}
	p.leaving = slices.Delete(p.leaving, 0, left)
	return err
}

// drain refuses further frames, waits for those that are leaving, and returns how many there have been.
func (p *pipe) drain(ctx context.Context) (frames uint64, err error) {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	p.drained = true
	for _, f := range p.leaving {
		if _, failed := f.request.Wait(ctx); failed != nil {
			p.sent--
			err = transportError(failed)
		}
		f.buf.free()
	}
	p.leaving = nil
	return p.sent, err
}
