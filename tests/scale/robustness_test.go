package scale

import (
	"context"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A receive that was matched with a message that then fails must not get one
// from behind those that later receives have got.
func TestOrderWhenLargeMessageFails(t *testing.T) {
	const size = 512 * mib
	large, buf := make([]byte, size), make([]byte, size) // mostly never touched
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for name, fail := range map[string]func(testbed.Side, weft.Request){
		"close":  func(s testbed.Side, _ weft.Request) { s.E.Close() },
		"cancel": func(_ testbed.Side, r weft.Request) { _, _ = r.Wait(ended) },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.ForEach(t, shmAndTCP, func(t *testing.T, tr testbed.Transport) {
				a, b := testbed.Pair(t, tr)
				receives := []weft.Request{b.W.StartRecv(anyMessage, weft.Bytes(buf)), b.W.StartRecv(anyMessage, weft.Bytes(make([]byte, 8)))}
				first := a.E.StartSend(1, weft.Bytes(large))
				a.Send(2, nil)
				a.Send(3, nil)
				a.Flush()
				fail(a, first)

				// The first receive may fail, or wait for a message of another peer.
				ctx, cancel := context.WithTimeout(b.Ctx, 200*time.Millisecond)
				defer cancel()
				var got []weft.Tag
				for _, r := range receives {
					if status, err := r.Wait(ctx); err == nil {
						got = append(got, status.Tag)
					}
				}
				for len(got) == 0 || got[0] != 3 && got[len(got)-1] != 3 {
					m := b.Claim(anyMessage)
					got = append(got, m.Tag)
					m.Discard()
				}
				if n := len(got); n < 2 || got[n-2] != 2 || got[n-1] != 3 {
					t.Errorf("successive receives got messages %v", got)
				}
			})
		})
	}
}

// nilContext makes one call with a nil context, which may panic or fail. Then it
// says whether its worker still works.
var nilContext = testbed.NewRole("nil context", func(p *testbed.Peer) {
	region, remote := p.Alloc(8, 0), p.Open(p.Recv(0))
	pending := func() weft.Request { return p.W.StartRecv(weft.Match{Tag: 9}, weft.Buffer{}) }
	var ctx context.Context
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		defer func() { _ = recover() }()
		switch buf := make([]byte, 4*mib); p.Args[0] {
		case "Wait":
			_, _ = pending().Wait(ctx)
		case "WaitAll":
			_ = weft.WaitAll(ctx, pending())
		case "WaitAny":
			_, _, _ = weft.WaitAny(ctx, pending())
		case "Recv":
			_, _ = p.E.Recv(ctx, 9, nil)
		case "Claim":
			_, _ = p.W.Claim(ctx, weft.Match{Tag: 9})
		case "Send":
			_ = p.E.Send(ctx, 9, buf)
		case "SendActive":
			_ = p.E.SendActive(ctx, 9, nil, buf)
		case "Flush":
			p.E.StartSend(8, weft.Buffer{})
			_ = p.E.Flush(ctx)
		case "Open":
			_, _ = p.E.Open(ctx, region.Key())
		case "Get":
			_ = remote.Get(ctx, 0, buf[:8])
		case "Fetch":
			_, _ = weft.Fetch(ctx, remote, 0, weft.Add, uint64(1))
		case "Region.Wait":
			_ = region.Wait(ctx, func() bool { return false })
		}
	}()
	select {
	case <-returned:
	case <-time.After(200 * time.Millisecond): // It may also wait without a limit.
	}
	roundTrip(p.Side)
	p.Say("works")
	p.Hear()
})

func TestWorkerSurvivesNilContext(t *testing.T) {
	defer func(d time.Duration) { testbed.Patience = d }(testbed.Patience)
	testbed.Patience = min(testbed.Patience, 20*time.Second)
	for _, call := range []string{"Wait", "WaitAll", "WaitAny", "Recv", "Claim", "Send", "SendActive", "Flush", "Open", "Get", "Fetch", "Region.Wait"} {
		t.Run(call, func(t *testing.T) {
			s, child := nilContext.Start(t, testbed.TCP, call)
			s.Send(0, s.Register(make([]byte, 16), weft.RemoteAll).Key())
			go echoOn(s)
			child.Expect("works")
			child.Kill()
		})
	}
}

func TestIdleEndpointKeepsLittleAfterBurst(t *testing.T) {
	const endpoints, offers, promised = 3, 100_000, 256 << 10
	if rig.Race {
		t.Skip("the race detector makes bursts slow")
	}
	server := testbed.Listen(t, testbed.TCP)
	client := testbed.NewSide(t, testbed.TCP.Config())
	burst := func() {
		e, err := client.W.Dial(client.Ctx, server.L.Addr().String())
		testbed.Check(t, err)
		receiver := server.Accept()
		reqs := make([]weft.Request, offers)
		for i := range reqs {
			reqs[i] = e.StartSend(weft.Tag(i), weft.Buffer{}, weft.Sync)
		}
		testbed.Check(t, e.Send(client.Ctx, offers, nil))
		receiver.Recv(offers)
		for i := range offers {
			_, err := receiver.E.Recv(server.Ctx, weft.Tag(i), nil)
			testbed.Check(t, err)
		}
		testbed.Check(t, weft.WaitAll(client.Ctx, reqs...))
	}
	before := rig.Measure().Heap
	for range endpoints {
		burst()
	}
	var each int64
	// Memory goes back within a few seconds of idleness.
	if !rig.Eventually(10*time.Second, func() bool {
		each = (rig.Measure().Heap - before) / (2 * endpoints)
		return each <= promised
	}) {
		t.Errorf("the two workers keep %d KiB for each idle endpoint", each>>10)
	}
}
