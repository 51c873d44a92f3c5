package api_test

// Calls that back up must hold up nothing else.

import (
	"context"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestCallsBeyondTheLimitHoldUpNoMessage(t *testing.T) {
	const limit = 1 << 16
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		kept := make(chan *weft.Message, limit+2)
		b.W.HandleInline(1, func(m *weft.Message) { kept <- m.Keep() })
		calls := make([]weft.Request, limit+2)
		for i := range calls {
			calls[i] = a.E.StartCall(1, nil, weft.Buffer{}, weft.Buffer{})
		}
		exercise(a, b)
		want(t, errOf(calls[limit].Wait(ended)), context.Canceled)
		calls[limit] = weft.Request{}
		for range limit + 1 {
			(<-kept).StartReply(weft.Buffer{})
		}
		check(t, weft.WaitAll(a.Ctx, calls...))
	})
}

func TestExpiredCallsToAStoppedServerCostNothing(t *testing.T) {
	rig.NeedLinux(t)
	if rig.Race {
		t.Skip("the count is too large for the race detector")
	}
	testbed.ForEach(t, []transport{testbed.Shm}, func(t *testing.T, tr transport) {
		s, child := callServer.Start(t, tr)
		callAndCheck(s, idAnswers, 8, 8, 0, nil)
		child.Freeze()
		for range 540_000 {
			want(t, errOf(s.E.StartCall(idForgets, nil, weft.Buffer{}, weft.Buffer{}).Wait(ended)), context.Canceled)
		}
		child.Resume()
		callAndCheck(s, idAnswers, 8, 8, 0, nil)
		check(t, s.E.Close())
	})
}

var slowPathUser = testbed.NewBareRole("slow-path-user", func(p *testbed.Peer) {
	serveCalls(p.Side)
	l, err := p.W.Listen("127.0.0.1:0")
	check(p.T, err)
	p.Addr = l.Addr().String()
	p.Dial()
	buf := make([]byte, 15*mib)
	p.W.StartRecv(weft.Match{Tag: 1}, weft.Bytes(buf))
	long := p.E.StartSend(1, weft.Bytes(make([]byte, len(buf))))
	for range 2 {
		callAndCheck(p.Side, idAnswers, 0, 0, 0, nil)
	}
	equal(p.T, "the long message has left before the answers came", long.Ready(), false)
	p.E.Abort()
})

func TestCallPassesALongMessageOnASlowPath(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.TCP}, func(t *testing.T, tr transport) {
		// Each packet counts as 10,000 bytes, and so takes 2 ms.
		host := rig.NewNetns(t)
		host.IP("link set lo mtu 9000 gso_max_size 9000")
		host.TC("qdisc add dev lo root tbf rate 40mbit burst 10100 mpu 10000 latency 100ms")
		slowPathUser.Launch(t, tr, "", rig.Options{Net: host}).Wait()
	})
}
