package engine

import (
	"context"
	"errors"
	"math"
	"runtime"
	"testing"

	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

type frame struct {
	transport.Header
	payload []byte
}

func frameOf(op transport.Op, aux uint16, a, b uint64, payload []byte) frame {
	return frame{transport.Header{Op: op, Aux: aux, A: a, B: b}, payload}
}

func offerOf(id uint64, flags uint16, size int, header []byte) frame {
	return frameOf(wire.Offer, flags, 1, id, append(wire.Source{Size: size}.Append(nil), header...))
}

func callOf(id uint64) frame {
	header := make([]byte, wire.CallHeaderSize)
	wire.CallHeader{ID: id}.Put(header)
	return frameOf(wire.Call, 0, wire.CallHeaderSize, 0, header)
}

func repeated(n int, f func(i uint64) frame) []frame {
	frames := make([]frame, n)
	for i := range frames {
		frames[i] = f(uint64(i))
	}
	return frames
}

// In each case the last frame is the offence. The endpoint has made its first offer, of 100 bytes.
func TestOffenderLosesOnlyItsEndpoint(t *testing.T) {
	kib := make([]byte, 1<<10)
	one := func(op transport.Op, aux uint16, a, b uint64, payload []byte) []frame {
		return []frame{frameOf(op, aux, a, b, payload)}
	}
	unfinished := frameOf(wire.Tag, 0, 1, 2<<10, kib)
	for name, frames := range map[string][]frame{
		"an unknown frame":          one(0x7f, 0, 0, 0, nil),
		"a message beyond credit":   one(wire.Tag, 0, 1, flow.Own, nil),
		"a huge message":            one(wire.Tag, 0, 1, math.MaxUint64, nil),
		"more data than the length": one(wire.Tag, 0, 1, 1, kib),
		"a header beyond its frame": one(wire.Active, 0, 2<<10, 0, kib),
		"a fragment of nothing":     one(wire.More, 0, 0, 0, kib),
		"a fragment out of place":   {unfinished, frameOf(wire.More, 0, 0, 2<<10, kib)},
		"interleaved messages":      {unfinished, unfinished},
		"a short offer":             one(wire.Offer, 0, 1, 1, kib[:8]),
		"a repeated offer":          {offerOf(1, 0, 8, nil), offerOf(1, 0, 8, nil)},
		"too many offers":           repeated(wire.MaxOffers/5+1, func(i uint64) frame { return offerOf(i, wire.OfferActive, 8, kib) }),
		"data beyond the offer":     {offerOf(1, wire.OfferEarly, 8, nil), frameOf(wire.Data, 0, 1, 0, kib)},
		"a write not asked for":     {offerOf(1, wire.OfferEarly, 8, nil), frameOf(wire.Pushed, 0, 1, 8, nil)},
		"a pull beyond the offer":   one(wire.Pull, 0, new(ids.Table[int]).Next(), 0, wire.Range{Offset: 1, Length: 100}.Append(nil)),
		"a finish too many":         one(wire.Finish, 0, 1, 2, nil),
		"endless credit":            one(wire.Grant, 0, math.MaxUint64, 0, nil),
		"a return not asked for":    one(wire.Return, 0, 1, 0, nil),
		"an answer to nothing":      one(wire.Reply, 0, 9, 0, nil),
		"a short get":               one(wire.Get, 0, 1, 1, nil),
		"an atomic of 3 bytes":      one(wire.Atomic, 3, 0, 1, kib),
		"a segment over a socket":   one(wire.Segment, 0, 1, 1, nil),
		"a stream past its window":  repeated(wire.StreamSpan>>10+1, func(uint64) frame { return frameOf(wire.Stream, 0, 0, 0, kib) }),
		"a stream past its end":     {frameOf(wire.StreamEnd, 0, 0, 0, nil), frameOf(wire.Stream, 0, 0, 0, kib)},
		"narrowing below the least": one(wire.StreamNarrow, 0, 1, 0, nil),
		"reading the unwritten":     one(wire.StreamWindow, 0, 1, 0, nil),
		"a call without its header": one(wire.Call, 0, 8, 0, kib[:8]),
		"a repeated call":           {callOf(1), callOf(1)},
		"too many calls":            {callOf(wire.MaxCalls)},
		"a huge answer":             one(wire.Answer, 0, 1, wire.MaxEager+1, nil),
		"an unknown outcome":        one(wire.Answer, 9, 1, 0, nil),
		"confirming no close":       one(wire.ByeAck, 0, 0, 0, nil),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, fakeBuffered)
			defer b.close()
			p := b.connect(framesOnly)
			send := p.StartSend(1, layout.Bytes(kib[:100]), choose.Sync)
			fromAny := b.Messages.StartRecv(msg.Match{Tag: 99}, layout.Bytes(nil))
			for i, f := range frames {
				if err := p.Err(); err != nil {
					t.Fatalf("ended before frame %d: %v", i, err)
				}
				p.deliver(f.Header, f.payload)
			}
			checkDropped(t, p)
			if _, err := send.Wait(context.Background()); !errors.Is(err, transport.ErrPeerLost) || fromAny.Ready() {
				t.Errorf("its send gave %v; a receive from any ended: %v", err, fromAny.Ready())
			}
		})
	}
}

func checkDropped(t *testing.T, p *fakePeer) {
	t.Helper()
	if err := p.Err(); !errors.Is(err, transport.ErrPeerLost) || !errors.Is(err, transport.ErrProtocol) || !p.fake.closed {
		t.Fatalf("the endpoint's error is %v; its link is closed: %v", err, p.fake.closed)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Each of these peers goes on for ever and reads nothing. It must be dropped
// before it has cost more than MaxBuffered, its offers and its endpoint may.
func TestEndlessPeersAreBounded(t *testing.T) {
	const offerCost, endpointCost = 512, 1 << 20
	header := make([]byte, wire.MaxHeader)
	for name, c := range map[string]struct {
		offers int64
		frame  func(i uint64) frame
	}{
		"messages":       {0, func(i uint64) frame { return frameOf(wire.Tag, 0, i, 1<<10, header[:1<<10]) }},
		"empty messages": {0, func(i uint64) frame { return frameOf(wire.Tag, 0, i, 0, nil) }},
		"headers":        {0, func(uint64) frame { return frameOf(wire.Active, 0, wire.MaxHeader, 0, header) }},
		"offers": {wire.MaxOffers, func(i uint64) frame {
			return frameOf(wire.Offer, wire.OfferEarly, i, i, wire.Source{}.Append(nil))
		}},
		"offers with headers": {wire.MaxOffers, func(i uint64) frame { return offerOf(i, wire.OfferActive|wire.OfferEarly, 0, header) }},
		"questions":           {wire.MaxOffers, func(i uint64) frame { return frameOf(wire.Probe, 0, i, 0, nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			const buffered = 8 << 20
			b := newBench(t, buffered)
			defer b.close()
			p := b.connect(framesOnly)
			p.fake.full = true
			before, limit := liveHeap(), buffered+endpointCost+c.offers*offerCost
			for i := uint64(0); p.Err() == nil; i++ {
				f := c.frame(i)
				if p.deliver(f.Header, f.payload); i%(wire.MaxOffers/4) == wire.MaxOffers/4-1 || p.Err() != nil {
					if grown := liveHeap() - before; grown > limit || i > 8*wire.MaxOffers {
						t.Fatalf("%d frames take %d bytes; the limit is %d", i, grown, limit)
					}
				}
			}
			checkDropped(t, p)
		})
	}
}
