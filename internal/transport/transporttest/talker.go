package transporttest

import (
	"errors"

	"github.com/weft-hpc/weft/internal/transport"
)

// What a message asks of the peer, in Header.Aux. A is its length.
const (
	askNothing = iota
	askEcho    // a message as long
	askAck     // an empty message
)

const maxMessage = 4 << 20

// A Talker moves whole messages as the engine would: copied in and out, in
// frames, with the lock taken for each. It serves tests and benchmarks whose
// other side is another process.
type Talker struct {
	*Side
	out, in  []byte
	received uint64
	owed     []int // lengths of the replies to send
	parts    [1][]byte
}

// NewTalker takes over the frames of s.
func NewTalker(s *Side) *Talker {
	t := &Talker{Side: s, out: make([]byte, maxMessage), in: make([]byte, maxMessage)}
	copy(t.out, Pattern(0, maxMessage))
	s.OnPlace = func(h transport.Header, n int) []byte { return t.in[h.B:][:n] }
	s.OnFrame = t.receive
	return t
}

func (t *Talker) receive(h transport.Header, payload []byte) bool {
	if len(payload) > 0 && &payload[0] != &t.in[h.B] {
		copy(t.in[h.B:], payload)
	}
	if h.B+uint64(len(payload)) < h.A {
		return true
	}
	t.received++
	switch h.Aux {
	case askNothing:
		return true
	case askEcho:
		t.owed = append(t.owed, int(h.A))
	case askAck:
		t.owed = append(t.owed, 0)
	}
	return false
}

func (t *Talker) send(ask uint16, size int) error {
	t.Set.Mu.Unlock()
	t.Set.Mu.Lock()
	h := transport.Header{Op: transport.Bulk, Aux: ask, A: uint64(size)}
	if size <= t.Caps.MaxShort && t.Link.Send(h, t.out[:size]) {
		return nil
	}
	gather, most := t.Caps.MaxGather > 0 && size > t.Caps.MaxShort, t.Caps.MaxFrame
	if gather {
		most = t.Caps.MaxGather
	}
	for rest := t.out[:size]; ; {
		piece := rest[:min(len(rest), most)]
		err := t.Retry(func() bool {
			if gather {
				t.parts[0] = piece
				return t.Link.Gather(h, t.parts[:])
			}
			return t.Link.Send(h, piece)
		})
		if rest = rest[len(piece):]; err != nil || len(rest) == 0 {
			return err
		}
		h.B += uint64(len(piece))
	}
}

func (t *Talker) ask(ask uint16, size int) error {
	want := t.received + 1
	if err := t.send(ask, size); err != nil {
		return err
	}
	t.Link.Flush()
	return t.Await(func() bool { return t.received == want })
}

// Ping sends a message and waits for one as long.
func (t *Talker) Ping(size int) error { return t.ask(askEcho, size) }

// Stream sends n messages, and waits until the peer has the last.
func (t *Talker) Stream(n, size int) error {
	for range n - 1 {
		if err := t.send(askNothing, size); err != nil {
			return err
		}
	}
	return t.ask(askAck, size)
}

// Serve answers Ping and Stream until the peer goes.
func (t *Talker) Serve() (err error) {
	for err == nil {
		err = t.Await(func() bool { return len(t.owed) > 0 })
		for i := 0; i < len(t.owed) && err == nil; i++ {
			err = t.send(askNothing, t.owed[i])
		}
		t.owed = t.owed[:0]
		t.Link.Flush()
	}
	if errors.Is(err, transport.ErrPeerLost) {
		return nil
	}
	return err
}
