package protocols_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var rounds = flag.Int("rounds", 40, "random rounds for each protocol on each transport")

const (
	maxRandom = 1300 * kib // beyond the eager protocols
	arenaSize = 2 * mib
	inFlight  = 3
)

// forEachProtocol runs f with no preference, and then preferring each protocol
// that can serve the operation on the transport.
func forEachProtocol(t *testing.T, operations []string, f func(t *testing.T, tr transport, protocol string)) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		t.Run("auto", func(t *testing.T) { prefer(t, ""); f(t, tr, "") })
		for _, protocol := range choose.ProtocolNames() {
			prefer(t, protocol)
			s := testbed.NewSide(t, tr.Config())
			able := slices.ContainsFunc(tables(s, tr), func(r weft.ProtocolRange) bool {
				return r.Protocol == protocol && slices.Contains(operations, r.Operation)
			})
			if check(t, s.W.Close()); able {
				t.Run(protocol, func(t *testing.T) { f(t, tr, protocol) })
			}
		}
	})
}

// arenas holds memory of each kind, for each operation in flight. Nil is the heap.
type arenas [inFlight][3][]byte

func newArenas(s side) (a arenas) {
	for i := range a {
		a[i][1] = s.Region(testbed.Registered, arenaSize, 0).Bytes()
		a[i][2] = s.Region(testbed.Allocated, arenaSize, weft.RemoteRead).Bytes()
	}
	return a
}

// A spot is a random shape in a random kind of memory, at a random alignment.
type spot struct {
	shape
	kind, shift int
}

func randomSpot(rng *rand.Rand, size int) spot {
	return spot{randomShape(rng, size), rng.IntN(3), rng.IntN(2) * rng.IntN(64)}
}

func (a *arenas) lay(slot int, s spot) placed {
	arena := a[slot][s.kind]
	if arena == nil {
		arena = make([]byte, s.shift+s.extent+2*guard)
	}
	return lay(s.shape, arena[s.shift:])
}

func randomFlags(rng *rand.Rand) weft.Flag {
	return []weft.Flag{0, 0, 0, weft.More, weft.FreeSoon, weft.Sync, weft.More | weft.FreeSoon}[rng.IntN(7)]
}

// A parcel is one message, which both processes draw from the same seed.
type parcel struct {
	src, dst spot
	flags    weft.Flag
	seed     int
}

type delivery int

const (
	posted delivery = iota // the receive is there first
	claimed
	handled // as an active message
)

// randomRound draws a few messages that travel together. One in eight is truncated.
func randomRound(rng *rand.Rand, round int) (how delivery, parcels []parcel) {
	for i := range 1 + rng.IntN(inFlight) {
		p := parcel{src: randomSpot(rng, testbed.Spread(rng, maxRandom)), flags: randomFlags(rng), seed: round*inFlight + i}
		if round < 2 && i == 0 { // what the pickiest protocols need
			p.src, p.flags = spot{shape: contiguous([]int{0, 9}[round])}, 0
		}
		room := p.src.size + rng.IntN(2)*rng.IntN(100)
		if rng.IntN(8) == 0 {
			room = rng.IntN(room + 1)
		}
		p.dst = randomSpot(rng, room)
		parcels = append(parcels, p)
	}
	return delivery(rng.IntN(3)), parcels
}

var receiver = testbed.NewRole("receiver", func(p *testbed.Peer) {
	rng, memory := testbed.Rand(p.Int(0)), newArenas(p.Side)
	active := make(chan *weft.Message, inFlight)
	p.W.Handle(activeID, func(m *weft.Message) { active <- m.Keep() })
	for round := range p.Int(1) {
		how, parcels := randomRound(rng, round)
		if how != posted {
			p.Send(tagControl, nil)
		}
		var dsts []placed
		var reqs []weft.Request
		for i, parcel := range parcels {
			dst := memory.lay(i, parcel.dst)
			switch dsts = append(dsts, dst); how {
			case posted:
				reqs = append(reqs, p.W.StartRecv(weft.Match{Tag: tagData}, dst.buffer))
			case claimed:
				reqs = append(reqs, p.Claim(weft.Match{Tag: tagData}).StartRecv(dst.buffer))
			case handled:
				m := <-active
				testbed.CheckPattern(p.T, m.Header, parcel.seed)
				reqs = append(reqs, m.StartRecv(dst.buffer))
			}
		}
		if how == posted {
			p.Send(tagControl, nil)
		}
		for i, parcel := range parcels {
			var want error
			if parcel.dst.size < parcel.src.size {
				want = weft.ErrTruncated
			}
			status, err := reqs[i].Wait(p.Ctx)
			if testbed.Want(p.T, err, want); status.Len != parcel.src.size {
				p.T.Fatalf("round %d: %s arrived as %d bytes", round, parcel.src.name, status.Len)
			}
			dsts[i].check(p.T, parcel.src.size, parcel.seed)
		}
	}
	p.Recv(tagControl)
	checkIdle(p.Side)
})

// streamOf gives each subtest random numbers of its own.
func streamOf(t *testing.T) (stream int) {
	for _, c := range t.Name() {
		stream = (31*stream + int(c)) % 1_000_003
	}
	return stream
}

func TestRandomLayoutsIntoRandomLayouts(t *testing.T) {
	forEachProtocol(t, []string{"send"}, func(t *testing.T, tr transport, protocol string) {
		n := max(tr.Scale(*rounds), 2)
		s, child := receiver.Start(t, tr, streamOf(t), n)
		rng, memory := testbed.Rand(streamOf(t)), newArenas(s)
		for round := range n {
			how, parcels := randomRound(rng, round)
			s.Recv(tagControl)
			var reqs []weft.Request
			for i, p := range parcels {
				src := memory.lay(i, p.src).fill(p.seed)
				if how == handled {
					reqs = append(reqs, s.E.StartActive(activeID, testbed.Pattern(p.seed*397%4097, p.seed), src.buffer, p.flags))
				} else {
					reqs = append(reqs, s.E.StartSend(tagData, src.buffer, p.flags))
				}
			}
			check(t, weft.WaitAll(s.Ctx, reqs...))
		}
		// A seed may happen to miss a protocol, but not in the full number of rounds.
		if protocol != "" && n >= 40 && uses(s, protocol) == 0 {
			t.Errorf("%s was never used", protocol)
		}
		checkIdle(s)
		s.Send(tagControl, nil)
		child.Wait()
	})
}

// owner serves a region of each kind until it is told to stop.
var owner = testbed.NewRole("owner", func(p *testbed.Peer) {
	for _, m := range []testbed.Memory{testbed.Registered, testbed.Allocated} {
		p.Send(tagControl, p.Region(m, arenaSize, weft.RemoteAll).Key())
	}
	p.Recv(tagControl)
})

func TestRandomLayoutsInPutsAndGets(t *testing.T) {
	forEachProtocol(t, []string{"put", "get"}, func(t *testing.T, tr transport, protocol string) {
		s, child := owner.Start(t, tr)
		remotes := []*weft.Remote{s.Open(s.Recv(tagControl)), s.Open(s.Recv(tagControl))}
		rng, memory := testbed.Rand(streamOf(t)), newArenas(s)
		n := tr.Scale(*rounds)
		for seed := range n {
			r, src := remotes[rng.IntN(2)], memory.lay(0, randomSpot(rng, testbed.Spread(rng, maxRandom))).fill(seed)
			dst := memory.lay(1, randomSpot(rng, src.size))
			off, span := guard+rng.IntN(5000), max(src.size, dst.size)

			// Plain bytes around the layouts show that neither strays.
			plain := lay(contiguous(span), nil)
			check(t, r.Put(s.Ctx, off-guard, plain.memory))
			s.E.Fence()
			s.Wait(r.StartPut(off, src.buffer, randomFlags(rng)))
			s.Flush()
			check(t, r.Get(s.Ctx, off-guard, plain.memory))
			plain.check(t, src.size, seed)
			s.Wait(r.StartGet(off, dst.buffer, randomFlags(rng)))
			dst.check(t, src.size, seed)
		}
		if protocol != "" && n >= 40 && uses(s, protocol) == 0 {
			t.Errorf("%s was never used", protocol)
		}
		checkIdle(s)
		s.Send(tagControl, nil)
		child.Wait()
	})
}

func TestHundredThousandPieces(t *testing.T) {
	const pieces = 100_000
	parts := vector(slices.Repeat([]int{1, 3}, pieces/2)...)
	column := strided(2, 5, pieces)
	forEachProtocol(t, []string{"send", "put", "get"}, func(t *testing.T, tr transport, _ string) {
		a, b := testbed.Pair(t, tr)
		transfer(a, b, lay(parts, nil), lay(column, nil))
		transfer(a, b, lay(column, nil), lay(parts, nil))

		r := a.Open(b.Alloc(parts.size, weft.RemoteAll).Key())
		a.Wait(r.StartPut(0, lay(parts, nil).fill(2).buffer, weft.Sync))
		dst := lay(column, nil)
		a.Wait(r.StartGet(0, dst.buffer))
		dst.check(t, parts.size, 2)
	})
}

func TestElementsOfAnyWidth(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		matrix := make([]complex128, 4*5)
		for i := range matrix {
			matrix[i] = complex(float64(i), -float64(i))
		}
		tile := make([]float64, 8)
		received := b.W.StartRecv(weft.Match{Tag: tagData}, weft.Slice(tile))
		a.Wait(a.E.StartSend(tagData, weft.Strided(matrix[6:], 2, 5, 2)))
		if b.Wait(received); !slices.Equal(tile, []float64{6, -6, 7, -7, 11, -11, 12, -12}) {
			t.Errorf("the tile arrived as %v", tile)
		}
	})
}

func TestBadLayoutsAreRefused(t *testing.T) {
	words := make([]uint64, 100)
	bad := map[string]weft.Buffer{
		"the slice has 100": weft.Strided(words, 2, 11, 10),
		"overflows":         weft.Strided(words, 1, math.MaxInt/2, 5),
		"extent overflows":  weft.Strided(words, 1, math.MaxInt/4+1, 2), // in bytes alone
		"negative":          weft.Strided(words, 1, -1, 2),
		"overlap":           weft.Strided(words, 3, 2, 2),
	}
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		r := a.Open(b.Alloc(4*kib, weft.RemoteAll).Key())
		for reason, buf := range bad {
			for name, req := range map[string]weft.Request{
				"send":    a.E.StartSend(tagData, buf),
				"active":  a.E.StartActive(activeID, nil, buf),
				"receive": b.W.StartRecv(weft.Match{Tag: tagData}, buf),
				"put":     r.StartPut(0, buf),
				"get":     r.StartGet(0, buf),
			} {
				if _, err := req.Wait(a.Ctx); err == nil || !strings.Contains(err.Error(), reason) {
					t.Errorf("%s gave %v, want an error with %q", name, err, reason)
				}
			}
		}
		transfer(a, b, lay(contiguous(5), nil), lay(contiguous(5), nil)) // Nothing was sent or left posted.
	})
}
