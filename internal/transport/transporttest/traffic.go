package transporttest

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/weft-hpc/weft/internal/transport"
)

// noise is where payloads come from. It is never written.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// Pattern returns n bytes that depend on seed, and must not be changed.
func Pattern(seed uint64, n int) []byte { return noise()[seed*4099%(1<<20):][:n:n] }

// A way is a method of sending.
type way uint8

const (
	bySend way = iota
	byReserve
	byGather
)

func (w way) String() string { return [...]string{"Send", "Reserve", "Gather"}[w] }

func ways(c transport.Caps) []way {
	if c.MaxGather > 0 {
		return []way{bySend, byReserve, byGather}
	}
	return []way{bySend, byReserve}
}

func (w way) limits(c transport.Caps) (least, most int) {
	switch w {
	case bySend:
		return 0, c.MaxFrame
	case byReserve:
		return 1, c.MaxFrame
	}
	return 1, c.MaxGather
}

type frame struct {
	transport.Header
	payload []byte
	way     way
	parts   int // of a gathered one
}

// newFrame makes a frame whose other properties follow from seed.
func newFrame(c transport.Caps, w way, size int, seed uint64) frame {
	r := rand.NewPCG(seed, 1)
	bits := r.Uint64()
	f := frame{
		Header:  transport.Header{Op: transport.Op(bits), Aux: uint16(bits >> 8), A: r.Uint64(), B: r.Uint64()},
		payload: Pattern(seed, size),
		way:     w,
	}
	if w == byGather {
		f.Op |= transport.Bulk
		f.parts = min(size, 1+int(bits>>40)%c.MaxParts)
	}
	return f
}

// randomFrame is mostly small, and now and then as large as can be.
func randomFrame(c transport.Caps, seed uint64) frame {
	r := rand.New(rand.NewPCG(seed, 2))
	all := ways(c)
	w := all[r.IntN(len(all))]
	least, most := w.limits(c)
	switch n := r.IntN(32); {
	case n < 24:
		most = 100
	case n < 31:
		most = 3000
	}
	return newFrame(c, w, least+r.IntN(most-least+1), seed)
}

// offer tries to send f from scratch, which it then spoils, as a caller may.
func (s *Side) offer(f frame, scratch *[]byte) (sent bool) {
	b := append((*scratch)[:0], f.payload...)
	*scratch = b
	defer clear(b)
	switch f.way {
	case bySend:
		return s.Link.Send(f.Header, b)
	case byReserve:
		room := s.Link.Reserve(len(b))
		if room == nil {
			return false
		}
		if len(room) != len(b) {
			s.Errorf("Reserve(%d) returned %d bytes", len(b), len(room))
		}
		copy(room, b)
		s.Link.Commit(f.Header)
		return true
	}
	parts := make([][]byte, f.parts)
	for i := range parts {
		parts[i] = b[i*len(b)/f.parts : (i+1)*len(b)/f.parts]
	}
	return s.Link.Gather(f.Header, parts)
}

// A script gives the frames of one direction by number.
type script func(i int) frame

func (s *Side) randomFrames(seed uint64) script {
	return func(i int) frame { return randomFrame(s.Caps, seed<<32+uint64(i)) }
}

// play sends the first n frames of a script, and flushes.
func (s *Side) play(frames script, n int) error {
	var scratch []byte
	for i := range n {
		f := frames(i)
		if err := s.Retry(func() bool { return s.offer(f, &scratch) }); err != nil {
			return err
		}
	}
	s.Link.Flush()
	return nil
}

// An audit compares what a side receives with a script.
type audit struct {
	side   *Side
	frames script
	whole  int   // frames that have arrived in full
	rest   frame // what is missing of the next, if a piece has come
}

func (s *Side) expect(frames script) *audit {
	a := &audit{side: s, frames: frames}
	s.OnFrame = a.receive
	return a
}

func (a *audit) next() frame {
	if len(a.rest.payload) > 0 {
		return a.rest
	}
	return a.frames(a.whole)
}

func (a *audit) receive(h transport.Header, payload []byte) bool {
	want, n := a.next(), len(payload)
	piece := h.Op&transport.Bulk != 0 && 0 < n && n < len(want.payload)
	switch {
	case h != want.Header || n != len(want.payload) && !piece:
		a.side.Errorf("frame %d by %v: got %+v with %d bytes, want %+v with %d",
			a.whole, want.way, h, n, want.Header, len(want.payload))
		return false
	case !bytes.Equal(payload, want.payload[:n]):
		a.side.Errorf("frame %d by %v: its %d bytes are wrong", a.whole, want.way, n)
	}
	want.B += uint64(n)
	want.payload = want.payload[n:]
	if a.rest = want; !piece {
		a.whole++
	}
	return true
}

func (a *audit) await(n int) error { return a.side.Await(func() bool { return a.whole >= n }) }

// Exchange sends n random frames, and checks the n that the peer sends with the
// seeds swapped. The link must be polled until the peer has finished too.
func (s *Side) Exchange(ours, theirs uint64, n int) error {
	heard := s.expect(s.randomFrames(theirs))
	if err := s.play(s.randomFrames(ours), n); err != nil {
		return err
	}
	return heard.await(n)
}
