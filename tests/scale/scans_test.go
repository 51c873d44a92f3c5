package scale

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Losing an endpoint costs what it holds, and not what all the others hold.
func TestManyEndpointsEndAtOnce(t *testing.T) {
	comparesCosts(t)
	const many, receivesEach = 600, 160
	lose := func(endpoints, each int) time.Duration {
		server := testbed.Listen(t, testbed.TCP)
		defer server.W.Close()
		peers, child := gather(t, server, testbed.TCP, endpoints)
		var reqs []weft.Request
		for _, e := range peers {
			for tag := range each {
				reqs = append(reqs, server.W.StartRecv(weft.Match{Tag: weft.Tag(tag), From: e}, weft.Buffer{}))
			}
		}
		return cost(func() {
			child.Kill()
			for _, e := range peers {
				server.Await(e.Done())
			}
			for _, r := range reqs {
				_, err := r.Wait(server.Ctx)
				testbed.Want(t, err, weft.ErrPeerLost)
			}
		})
	}
	atBest(t, func() (string, bool) {
		return compare("many endpoints with receives, against the endpoints and the receives apart",
			lose(many, receivesEach), lose(many, 0)+lose(1, many*receivesEach), 3)
	})
}

// exchanges returns the least cost of a few batches of messages from a to b.
func exchanges(a, b testbed.Side, match weft.Match) time.Duration {
	costs := make([]time.Duration, 3)
	for i := range costs {
		costs[i] = cost(func() {
			for range 100 {
				a.Send(match.Tag, nil)
				_, err := b.W.Recv(b.Ctx, match, nil)
				testbed.Check(b.T, err)
			}
		})
	}
	return slices.Min(costs)
}

func TestMessageBesideManyMaskedReceives(t *testing.T) {
	comparesCosts(t)
	a, b := testbed.Pair(t, testbed.Shm)
	unrelated := weft.Match{Tag: 1}
	alone := exchanges(a, b, unrelated)
	for i := range 100_000 {
		b.W.StartRecv(weft.Match{Tag: weft.Tag(1+i) << 8, Ignore: 0xff}, weft.Buffer{})
	}
	atBest(t, func() (string, bool) {
		return compare("100 messages beside the receives", exchanges(a, b, unrelated), alone, 20)
	})
}

func TestMaskedReceiveBesideManyMessages(t *testing.T) {
	comparesCosts(t)
	a, b := testbed.Pair(t, testbed.Shm)
	unrelated := weft.Match{Tag: 1, Ignore: 0xff}
	alone := exchanges(a, b, unrelated)
	for i := range 100_000 {
		a.Send(weft.Tag(1+i)<<8, nil)
	}
	a.Flush()
	atBest(t, func() (string, bool) {
		return compare("100 receives beside the messages", exchanges(a, b, unrelated), alone, 20)
	})
}

// A peer that wants frequent keepalives does not make every other endpoint cost more.
func TestOneShortTimeoutAmongIdleEndpoints(t *testing.T) {
	comparesTimes(t)
	hasty := testbed.TCP
	hasty.PeerTimeout = 16 * time.Millisecond
	idleCost := func(server *testbed.Server) time.Duration {
		for server.Ctx.Err() == nil {
			// Stopped, the peer costs nothing and cannot give up. It may have just before.
			peers, child := gather(t, server, hasty, 1)
			child.Freeze()
			time.Sleep(50 * time.Millisecond)
			used := cost(func() { time.Sleep(500 * time.Millisecond) })
			alive := peers[0].Err() == nil
			if child.Kill(); alive {
				return used
			}
		}
		t.Fatal(context.Cause(server.Ctx))
		return 0
	}
	empty, crowded := testbed.Listen(t, testbed.TCP), testbed.Listen(t, testbed.TCP)
	_, child := gather(t, crowded, testbed.TCP, 3000)
	defer child.Kill()
	atBest(t, func() (string, bool) {
		return compare("half a second with the peer among idle ones, against the peer alone", idleCost(crowded), idleCost(empty), 2)
	})
}
