package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// FuzzFrames feeds an endpoint arbitrary frames, between calls of its own
// application that give them something to refer to.
func FuzzFrames(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 200 {
		seed := make([]byte, 2000)
		_, _ = random.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		before := allocated()
		s := &script{bench: newBench(t, fakeBuffered), input: input[:min(len(input), 2000)]}
		s.run()
		// The script's own buffers come to less than half of this.
		if grown := allocated() - before; grown > 128<<20 {
			t.Errorf("allocated %d bytes", grown)
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// A script turns bytes into frames and calls.
type script struct {
	*bench
	input []byte

	peer     *fakePeer
	remote   *rma.Remote
	region   *region.Region
	lease    *region.Region
	requests []progress.Request
	claims   []msg.Claimed
	guarded  [][]byte
	waits    sync.WaitGroup
}

func (s *script) next() (b byte) {
	if len(s.input) > 0 {
		b, s.input = s.input[0], s.input[1:]
	}
	return b
}

func oneOf[T any](s *script, choices ...T) T { return choices[int(s.next())%len(choices)] }

func (s *script) size() int { return oneOf(s, 0, 1, 8, 8, 64, 4096, 8192, 8192, 16384, 65536) }

// number is mostly one that names something, and can be any.
func (s *script) number() (n uint64) {
	switch s.next() % 16 {
	case 0:
		for range 8 {
			n = n<<8 | uint64(s.next())
		}
		return n
	case 1:
		return oneOf[uint64](s, wire.MaxEager, wire.MaxEager+1, 1<<32, math.MaxInt64, 1<<63, math.MaxUint64)
	case 2, 3, 4, 5:
		return uint64(s.size())
	case 6, 7, 8, 9:
		s.peer.conn.Loop.Lock() // Offloaded work sends frames too.
		defer s.peer.conn.Loop.Unlock()
		if named := s.peer.fake.named; len(named) > 0 {
			return oneOf(s, named[max(0, len(named)-3):]...)
		}
	}
	return oneOf[uint64](s, 0, 0, 1, 1, 1, 2, 3)
}

const (
	allRights = region.Read | region.Write | region.Atomic
	guardSize = 16
	guardByte = 0xee
)

// buffer returns memory between guards, which its capacity does not protect.
func (s *script) buffer(n int) []byte {
	b := bytes.Repeat([]byte{guardByte}, n+2*guardSize)
	s.guarded = append(s.guarded, b)
	return b[guardSize:][:n]
}

func (s *script) layout() layout.Buffer {
	if n := s.size(); s.next()%4 == 0 {
		return layout.Vector([][]byte{s.buffer(n / 2), s.buffer(n - n/2)})
	}
	return layout.Bytes(s.buffer(s.size()))
}

// spans have these bytes in all, or else are out of bounds.
func (s *script) spans(total int) []layout.Span {
	first := min(total, s.size())
	return []layout.Span{{Off: s.size(), Len: first}, {Off: s.size(), Len: total - first}}
}

// window is the payload of a PutSpans or GetSpans.
func (s *script) window() (b []byte) {
	for range s.next() % 4 {
		b = binary.AppendUvarint(binary.AppendVarint(b, int64(s.number())), s.number())
	}
	return b
}

func (s *script) run() {
	kind := linkKind(s.next()) % linkKinds
	s.region, _ = s.Regions.Register(s.buffer(16384), region.Access(s.next())&allRights|region.Read)
	s.lease, _ = s.region.Lease([]layout.Span{{Off: 8000, Len: 8200}, {Off: 1, Len: 4095}}, allRights)
	s.Messages.Handle(1, s.serve, msg.Handling{Inline: true})
	s.Messages.Handle(2, s.serve, msg.Handling{Limit: 2})
	for len(s.input) > 0 {
		if s.peer == nil || s.peer.Err() != nil {
			s.reconnect(kind)
		}
		if s.next()%2 == 0 {
			s.feed()
		} else {
			s.call()
		}
	}
	for _, c := range s.claims {
		c.Discard()
	}
	s.close()
	s.waits.Wait()
	for _, r := range s.requests {
		if !r.Ready() {
			s.t.Fatal("a request has outlived its worker")
		}
		_, _ = r.Wait(context.Background())
	}
	guard := bytes.Repeat([]byte{guardByte}, guardSize)
	for _, b := range s.guarded {
		if !bytes.HasPrefix(b, guard) || !bytes.HasSuffix(b, guard) {
			s.t.Fatal("a buffer was overrun")
		}
	}
}

// reconnect starts a peer with which a region is open each way.
func (s *script) reconnect(kind linkKind) {
	p := s.connect(kind)
	p.deliver(transport.Header{Op: wire.Open, A: 1}, s.region.Key())
	p.deliver(transport.Header{Op: wire.Open, A: 2}, s.lease.Key())
	loan := wire.Loan{Ticket: transport.Ticket(s.next() % 2), Runs: oneOf(s, 0, 0, 0, 2)}
	info := wire.RegionInfo{Region: 1, Size: 1 << 20, Access: uint8(allRights), Device: s.next()%2 == 0}
	s.peer, s.remote = p, p.open(info, loan.Append(nil)...)
}

var fuzzedOps = []transport.Op{
	wire.Tag, wire.Tag, wire.Active, wire.More, wire.Abandon,
	wire.Offer, wire.Offer, wire.Offer, wire.Pull, wire.Data, wire.Data, wire.Pushed, wire.Finish, wire.Withdraw, wire.Segment,
	wire.Call, wire.Call, wire.Answer, wire.AnswerData, wire.CancelCall,
	wire.Grant, wire.Want, wire.Recall, wire.Return,
	wire.Open, wire.Put, wire.Get, wire.GetData, wire.Atomic, wire.Probe, wire.Reply, wire.Fault,
	wire.Cancel, wire.Forget, wire.Revoke, wire.Side,
	wire.PutSpans, wire.SpanData, wire.SpanData, wire.GetSpans, wire.CopySpans,
	wire.Stream, wire.StreamWindow, wire.StreamEnd, wire.StreamData, wire.StreamBlocked, wire.StreamNarrow, wire.Keepalive, wire.Bye, wire.ByeAck,
}

// feed delivers a frame. Its payload is a run of numbers, or as many bytes as it may need.
func (s *script) feed() {
	h := transport.Header{Op: oneOf(s, fuzzedOps...), A: s.number(), B: s.number()}
	if h.Aux = uint16(s.next()); h.Op == wire.Atomic || s.next()%16 == 0 {
		h.Aux = uint16(s.next()%8)<<8 | 1<<(h.Aux%5)
	} else if h.Op == wire.Reply || h.Op == wire.Finish || h.Op == wire.Answer {
		h.Aux = h.Aux % 16 / 6
	} else if h.Op == wire.Call {
		h.Aux, h.A = 1, wire.CallHeaderSize
	}
	var payload []byte
	words := map[transport.Op]int{wire.Offer: 5, wire.Pull: 4, wire.Get: 4, wire.Atomic: 3, wire.Call: 2, wire.CopySpans: 4}[h.Op]
	switch how := s.next() % 16; {
	case how == 0:
		h.Op, words = transport.Op(s.next()), int(s.next()%8)
	case how > 2 && (h.Op == wire.PutSpans || h.Op == wire.GetSpans):
		payload = s.window()
	case how < 3 && h.Op == wire.Reply:
		words = 4
	case how < 3 || words == 0:
		n := min(s.size(), transport.MinFrame)
		if how > 3 && (h.Op == wire.Tag || h.Op == wire.Active || h.Op == wire.Answer) {
			n = int(min(h.B, uint64(n)))
		}
		payload = make([]byte, n)
	}
	for range words {
		payload = binary.LittleEndian.AppendUint64(payload, s.number())
	}
	p, placed := s.peer, s.next()%2 == 0
	p.inPoll(func() {
		if placed && h.Op&transport.Bulk != 0 && len(payload) > 0 {
			if place := p.Place(h, len(payload)); place != nil {
				payload = place[:copy(place, payload)]
			}
		}
		p.Receive(h, payload)
	})
}

// background runs a call that may block, and lets it get started.
func (s *script) background(f func(context.Context)) {
	s.waits.Go(func() { f(context.Background()) })
	runtime.Gosched()
}

// cancel cannot wait, since the request may need the script's next frames to end.
func (s *script) cancel(r progress.Request) {
	s.background(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		_, _ = r.Wait(ctx)
	})
}

// serve answers each call with more than fits into one frame.
func (s *script) serve(face any, _ *progress.Peer, _ uint16, _ int, _ []byte) {
	face.(*msg.Claimed).StartReply([]byte("header"), layout.Bytes(make([]byte, 20000)), 0)
}

// call does something that the application or the link might. None of it blocks.
func (s *script) call() {
	p := s.peer
	start := func(r progress.Request) { s.requests = append(s.requests, r) }
	match := msg.Match{Tag: uint64(s.next() % 2), Ignore: oneOf[uint64](s, 0, 0xff), From: oneOf(s, nil, &p.Messages)}
	flags := oneOf(s, 0, 0, choose.Sync, choose.FreeSoon, choose.More)
	switch s.next() % 17 {
	case 0, 1:
		start(s.Messages.StartRecv(match, s.layout()))
	case 2, 3:
		start(p.StartSend(1, s.layout(), flags))
	case 4:
		start(s.remote.StartPut(s.size(), s.layout(), flags))
	case 5:
		start(s.remote.StartGet(s.size(), s.layout(), flags))
	case 6:
		start(s.remote.StartFetch(0, 8, cpu.Add, 1, s.buffer(8)))
	case 7:
		if c, ok := s.Messages.TryClaim(match); ok {
			s.claims = append(s.claims, c)
		}
	case 8:
		if len(s.claims) > 0 {
			c := oneOf(s, s.claims...)
			start(c.StartRecv(s.layout()))
		}
	case 9:
		if len(s.requests) > 0 {
			s.cancel(oneOf(s, s.requests...))
		}
	case 10:
		p.OneSided.Fence()
	case 11:
		s.background(func(ctx context.Context) { _ = p.OneSided.Flush(ctx) })
	case 13:
		start(p.StartCall(nil, 1, nil, s.layout(), s.layout(), flags))
	case 14, 15:
		buf := oneOf(s, s.layout(), layout.Bytes(s.buffer(4*s.size())))
		start(s.remote.StartSpans(s.next()%2 == 0, s.spans(buf.Len()), buf, oneOf(s, nil, &rma.Notice{ID: 1})))
	case 12:
		p.inPoll(func() {
			p.fake.full = s.next()%2 == 0
			p.fake.copyErr = oneOf(s, nil, nil, transport.ErrRevoked, transport.ErrDenied, errors.New("gone"))
			p.Writable()
		})
	default:
		p.inPoll(func() { p.fake.complete(nil) })
	}
}
