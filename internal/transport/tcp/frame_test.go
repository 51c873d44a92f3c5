package tcp

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A scripted stream reads from input and writes to output, in the steps given.
type scripted struct {
	input, output []byte
	steps         []byte // each call moves at most the square of the next, plus one; none: any amount
	calls         int
	corked        bool
}

func (s *scripted) limit() int {
	if len(s.steps) == 0 {
		return 1 << 30
	}
	s.calls++
	step := int(s.steps[s.calls%len(s.steps)])
	return 1 + step*step
}

func (s *scripted) read(first, second []byte) (int, error) {
	if len(s.input) == 0 {
		return 0, io.EOF
	}
	next := s.input[:min(s.limit(), len(s.input))]
	n := copy(first, next)
	n += copy(second, next[n:])
	s.input = s.input[n:]
	return n, nil
}

func (s *scripted) write(parts [][]byte) (n int, held bool, _ error) {
	limit := s.limit()
	for _, p := range parts {
		p = p[:min(len(p), limit-n)]
		s.output = append(s.output, p...)
		n += len(p)
	}
	return n, false, nil
}

func (s *scripted) start(set *poll.Set, src poll.Source) (*poll.Handle, error) {
	return set.Add(src, poll.NoFD, poll.Memory)
}

func (s *scripted) costs() transport.Costs       { return transport.Costs{} }
func (s *scripted) cork(on bool)                 { s.corked = on }
func (s *scripted) writable() bool               { return true }
func (s *scripted) arm(bool)                     {}
func (s *scripted) notify()                      {}
func (*scripted) departure() transport.Departure { return transport.Departed }
func (s *scripted) trim()                        {}
func (s *scripted) close()                       {}

type frame struct {
	transport.Header
	payload []byte
}

var (
	goldenFrames = []frame{
		{transport.Header{Op: 0x01, Aux: 0x0302, A: 0x1122334455667788, B: 9}, []byte("weft")},
		{transport.Header{Op: 0x50}, nil},
		{transport.Header{Op: 0x92, A: 1, B: 0x100}, []byte("gathered")},
	}
	goldenBytes, _ = hex.DecodeString(strings.ReplaceAll(
		"01 00 0203 04000000 8877665544332211 0900000000000000 77656674"+
			"50 00 0000 00000000 0000000000000000 0000000000000000"+
			"92 28 0000 08000000 0100000000000000 0001000000000000"+strings.Repeat("00", 40)+"6761746865726564", " ", ""))
)

// TestGoldenFrames pins the frames, wherever the stream cuts the writes.
func TestGoldenFrames(t *testing.T) {
	for _, steps := range [][]byte{nil, {0}, {3}, {8}, {11}} {
		stream := &scripted{steps: steps}
		l, f := newLink(stream), goldenFrames
		l.to = writables{}
		l.Send(f[0].Header, f[0].payload)
		l.Send(f[1].Header, f[1].payload)
		for !l.Gather(f[2].Header, [][]byte{f[2].payload[:3], f[2].payload[3:]}) {
			l.resume()
		}
		for l.stuck {
			l.resume()
		}
		if !bytes.Equal(stream.output, goldenBytes) {
			t.Errorf("steps %v:\n got %x\nwant %x", steps, stream.output, goldenBytes)
		}
	}
	if got, err := decode(t, goldenBytes, nil, false); !reflect.DeepEqual(got, goldenFrames) || !errors.Is(err, io.EOF) {
		t.Errorf("decoded %+v, %v", got, err)
	}
}

// writables is a Receiver for a link that only sends.
type writables struct{ transport.Receiver }

func (writables) Writable() {}

func TestBurstsAreCorked(t *testing.T) {
	stream := &scripted{}
	l := newLink(stream)
	for _, want := range []bool{false, true, true} {
		if l.Gather(transport.Header{Op: transport.Bulk}, [][]byte{{1}}); stream.corked != want {
			t.Fatalf("corked is %v", stream.corked)
		}
	}
	if l.Flush(); stream.corked {
		t.Error("Flush left the stream corked")
	}
}

// decode returns what a link makes of input, with the pieces of Bulk frames joined.
func decode(t *testing.T, input, steps []byte, place bool) (frames []frame, _ error) {
	l := newLink(&scripted{input: input, steps: steps})
	s := transporttest.Begin(t, l)
	if place {
		s.OnPlace = func(_ transport.Header, n int) []byte { return make([]byte, min(n, 10000)) }
	}
	continued := false
	s.OnFrame = func(h transport.Header, payload []byte) bool {
		if !continued {
			frames = append(frames, frame{Header: h})
		}
		f := &frames[len(frames)-1]
		if h.B -= uint64(len(f.payload)); h != f.Header {
			t.Errorf("a piece of %+v came as %+v", f.Header, h)
		}
		f.payload, continued = append(f.payload, payload...), l.bulkLeft > 0
		return len(payload)%2 == 0
	}
	for s.Err == nil {
		if s.Poll(); len(l.in) > 4*maxFrame {
			t.Fatalf("the input buffer grew to %d bytes", len(l.in))
		}
	}
	return frames, s.Err
}

// plainDecode is the format as frame.go draws it. It keeps what came of a cut Bulk frame.
func plainDecode(b []byte) (frames []frame, _ error) {
	le := binary.LittleEndian
	for len(b) >= 24 {
		h := transport.Header{Op: transport.Op(b[0]), Aux: le.Uint16(b[2:]), A: le.Uint64(b[8:]), B: le.Uint64(b[16:])}
		length, bulk := int64(le.Uint32(b[4:])), b[0] >= 0x80
		if length > 512<<10 || length > 64<<10 && !bulk {
			return frames, transport.ErrProtocol
		}
		start := 24 + int(b[1])
		end := start + int(length)
		if end > len(b) && (!bulk || start >= len(b)) {
			break
		}
		end = min(end, len(b))
		frames, b = append(frames, frame{h, append([]byte(nil), b[start:end]...)}), b[end:]
	}
	return frames, transport.ErrPeerLost
}

// FuzzDecode follows the input with filler, so that long frames can be whole.
func FuzzDecode(f *testing.F) {
	header := func(op transport.Op, length int) []byte {
		b := make([]byte, headerSize)
		putHeader(b, transport.Header{Op: op}, length)
		return b
	}
	for _, steps := range [][]byte{nil, {0}, {4, 200, 1}} {
		f.Add(goldenBytes, steps, uint16(0), false)
		f.Add(header(1, maxFrame), steps, uint16(4097), false)
		f.Add(header(1, maxFrame+1), steps, uint16(0), false)
		f.Add(header(0x81, 40000), steps, uint16(2500), true)
		f.Add(header(0x81, maxGather), steps, uint16(3000), false)
		f.Add(header(0x81, maxGather+1), steps, uint16(1), true)
	}
	f.Fuzz(func(t *testing.T, input, steps []byte, filler uint16, place bool) {
		input = slices.Concat(input, transporttest.Pattern(0, 16*int(filler)))
		want, wantErr := plainDecode(input)
		if got, err := decode(t, input, steps, place); !errors.Is(err, wantErr) || !reflect.DeepEqual(got, want) {
			t.Errorf("got %d frames and %v, want %d and %v, or their contents differ", len(got), err, len(want), wantErr)
		}
	})
}
