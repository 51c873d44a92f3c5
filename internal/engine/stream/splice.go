package stream

// A file's pages go to a socket without a copy. The caller's goroutine waits for the
// disk, and takes the lock only with a pipe full of pages.

import (
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// minSpliced is the least that repays a pipe and a round trip.
const minSpliced = 64 << 10

// Splice writes the first of size bytes of a file, and returns how many. It stops without an error
// wherever reading and writing would do better, or tell more. Unless it fails, it returns only
// when the peer has them, since a change to the file would until then change what arrives.
func (s *Stream) Splice(source file.Range, size int) (written int, err error) {
	if size < minSpliced || !s.canSplice() {
		return 0, nil
	}
	pipe := file.NewPipe()
	if pipe == nil {
		return 0, nil
	}
	defer pipe.Close()
	for written < size {
		if pipe.Fill(source, written, size-written); pipe.Len() == 0 {
			break
		}
		n, err := s.writePipe(pipe)
		if written += n; err != nil {
			return written, err
		}
	}
	if written > 0 {
		err = s.awaitReceipt()
	}
	return written, err
}

func (s *Stream) canSplice() bool {
	s.loop.Lock()
	defer s.loop.Unlock()
	return transport.SplicerOf(s.conn.Link) != nil
}

func (s *Stream) writePipe(pipe *file.Pipe) (int, error) {
	s.loop.Lock()
	defer s.loop.Unlock()
	if err := s.readyToWrite(pipe.Len()); err != nil {
		return 0, err
	}
	w := s.newWrite()
	w.pipe = pipe
	return s.run(w)
}

// spliceSome is sendSome for up to n bytes of a pipe.
func (s *Stream) spliceSome(pipe *file.Pipe, n, budget int) int {
	l := s.conn
	h := s.dataHeader(n)
	n = min(n, budget, l.Route.Caps.MaxGather)
	if !l.Clear() || !transport.SplicerOf(l.Link).Splice(h, pipe, n) {
		return conn.Blocked
	}
	s.sent(n)
	return n
}

func (s *Stream) awaitReceipt() error {
	s.loop.Lock()
	defer s.loop.Unlock()
	err := s.readyToWrite(0)
	if err == nil {
		w := s.newWrite()
		s.lastReceipt++
		w.receipt = s.lastReceipt
		_, err = s.run(w)
	}
	if s.conn.PeerClosed() { // It has read all that it ever will.
		return nil
	}
	return err
}

// askReceipt leaves the write among the writers, where the answer, a deadline or the end finds it.
func (w *write) askReceipt() int {
	if !w.s.conn.Send(transport.Header{Op: wire.StreamReceipt, A: w.receipt}, nil) {
		return conn.Blocked
	}
	w.work.Leave()
	return 0
}

func (s *Stream) onReceipt(h transport.Header) {
	if h.Aux == 0 {
		s.conn.Post(transport.Header{Op: wire.StreamReceipt, Aux: 1, A: h.A}, nil)
		return
	}
	for w := range s.writers.All {
		if w.receipt == h.A && h.A != 0 {
			w.finish(nil)
		}
	}
}
