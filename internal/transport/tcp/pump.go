package tcp

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// pumpLimit is how much may queue in each direction before that side pauses.
	pumpLimit = 256 << 10
	// maxChunk bounds one read of the connection.
	maxChunk = 32 << 10
	// closeGrace is how long the writer of a closed pump has to hand flushed bytes
	// to the system, where a socket's would already be. A full queue gets no grace.
	closeGrace = 100 * time.Millisecond
	// drainGrace is how long each read may wait once a write has failed.
	drainGrace = 250 * time.Millisecond
)

// A pump is a stream over any connection. One goroutine blocks in Read and
// another in Write, and neither ever touches the caller's memory.
type pump struct {
	conn       net.Conn
	handle     *poll.Handle
	writerDone chan struct{}

	// Summaries of what mu guards, so that an idle poll takes no lock.
	readable, full atomic.Bool

	mu                sync.Mutex
	canRead, canWrite sync.Cond
	in                bytes.Buffer
	out, spare        []byte
	readErr, writeErr error
	armed, closed     bool
	writing           bool // a batch is on its way to the connection
}

func newPump(conn net.Conn) *pump {
	_ = conn.SetDeadline(time.Time{}) // the handshake may have left one
	p := &pump{conn: conn}
	p.canRead.L, p.canWrite.L = &p.mu, &p.mu
	return p
}

func (p *pump) costs() transport.Costs {
	return transport.Costs{Latency: 15000, Frame: 20, Byte: 0.7, GatherByte: 0.65}
}

func (p *pump) start(set *poll.Set, src poll.Source) (_ *poll.Handle, err error) {
	if p.handle, err = set.Add(src, poll.NoFD, poll.Memory); err != nil {
		return nil, err
	}
	p.writerDone = make(chan struct{})
	go p.reader()
	go p.writer()
	return p.handle, nil
}

// wake is called with mu held.
func (p *pump) wake() {
	if p.armed {
		p.armed = false
		p.handle.Wake()
	}
}

func (p *pump) reader() {
	chunk := make([]byte, smallBuffer)
	for {
		n, err := p.conn.Read(chunk)
		if !p.arrived(chunk[:n], err) {
			return
		}
		if n == len(chunk) && n < maxChunk {
			chunk = make([]byte, maxChunk)
		}
	}
}

// arrived queues the outcome of a Read, waits for room, and reports whether to read again.
func (p *pump) arrived(data []byte, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.in.Write(data)
	if err != nil && p.writeErr != nil {
		err = p.writeErr
	}
	p.readErr = err
	p.readable.Store(true)
	p.wake()
	for err == nil && !p.closed && p.in.Len() >= pumpLimit {
		p.canRead.Wait()
	}
	if p.writeErr != nil {
		_ = p.conn.SetReadDeadline(time.Now().Add(drainGrace))
	}
	return err == nil && !p.closed
}

func (p *pump) writer() {
	defer close(p.writerDone)
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.writeErr == nil {
		for len(p.out) == 0 {
			if p.closed {
				return
			}
			p.canWrite.Wait()
		}
		batch := p.out
		p.out, p.spare, p.writing = p.spare[:0], nil, true
		if p.full.Swap(false) {
			p.wake()
		}
		p.mu.Unlock()
		_, err := p.conn.Write(batch)
		p.mu.Lock()
		p.spare, p.writeErr, p.writing = batch, err, false
	}
	// The reader reports the error, behind whatever can still be read.
	_ = p.conn.SetReadDeadline(time.Now().Add(drainGrace))
}

func (p *pump) read(first, second []byte) (n int, err error) {
	if !p.readable.Load() {
		return 0, nil
	}
	p.mu.Lock()
	if p.in.Len() >= pumpLimit {
		p.canRead.Signal()
	}
	if !fault.Store(first, p.in.Bytes()) {
		p.mu.Unlock()
		return 0, fault.Err
	}
	n = len(p.in.Next(len(first)))
	n += copy(second, p.in.Next(len(second)))
	if n == 0 {
		err = p.readErr
	}
	p.readable.Store(p.in.Len() > 0 || p.readErr != nil)
	p.mu.Unlock()
	return n, err
}

func (p *pump) write(parts [][]byte) (n int, held bool, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock() // also if a part faults
	if len(p.out) < pumpLimit && p.writeErr == nil {
		for _, part := range parts {
			p.out = append(p.out, part...)
			n += len(part)
		}
		p.canWrite.Signal()
	} else {
		p.full.Store(true)
	}
	return n, false, nil
}

func (p *pump) cork(bool)      {}
func (p *pump) writable() bool { return !p.full.Load() }

func (p *pump) arm(bool) {
	p.mu.Lock()
	p.armed = true
	p.mu.Unlock()
}

func (p *pump) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.in.Len() == 0 && p.in.Cap() > smallBuffer {
		p.in = bytes.Buffer{}
	}
	if len(p.out) == 0 && cap(p.out)+cap(p.spare) > smallBuffer {
		p.out, p.spare = nil, nil
	}
}

// close runs under a shard's lock, so it leaves all that may wait to a goroutine.
func (p *pump) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.closed, p.armed = true, false
		p.canRead.Signal()
		p.canWrite.Signal()
		go p.hangUp()
	}
}

func (p *pump) hangUp() {
	if p.writerDone != nil && !p.full.Load() {
		select {
		case <-p.writerDone:
		case <-time.After(closeGrace):
		}
	}
	// Closing a connection from a TLS listener writes an alert, and so can wait for the peer.
	_ = innermost(p.conn).Close()
	_ = p.conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.in, p.out, p.spare = bytes.Buffer{}, nil, nil
}

func (p *pump) notify() {}
