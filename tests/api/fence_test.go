package api_test

import (
	"fmt"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// signals are the ways to tell an owner that the data of a round is in place.
var signals = map[string]func(s side, flag *weft.Remote, round int) error{
	"put": func(s side, flag *weft.Remote, round int) error { return flag.Put(s.Ctx, 0, word(round)) },
	"atomic": func(s side, flag *weft.Remote, round int) error {
		return weft.Update(s.Ctx, flag, 0, weft.Swap, int64(round))
	},
	"message": func(s side, _ *weft.Remote, _ int) error { return s.E.Send(s.Ctx, 1, nil) },
	"active":  func(s side, _ *weft.Remote, _ int) error { return s.E.SendActive(s.Ctx, 1, nil, nil) },
}

// signaller starts a large put and gives a signal, with or without a fence
// between them, for each line that it hears.
var signaller = testbed.NewRole("signaller", func(p *testbed.Peer) {
	data, flag := p.Open(p.Recv(tagControl)), p.Open(p.Recv(tagControl))
	src := make([]byte, data.Len())
	for line := range p.Lines() {
		var round int
		var signal string
		var fenced bool
		check(p.T, errOf(fmt.Sscan(line, &round, &signal, &fenced)))
		copy(src[len(src)-8:], word(round))
		put := data.StartPut(0, weft.Bytes(src))
		if fenced {
			p.E.Fence()
		}
		check(p.T, signals[signal](p.Side, flag, round))
		p.Wait(put)
		p.Flush()
		p.Say("flushed")
	}
})

// A fenceWatcher is the owner of the signaller's two regions.
type fenceWatcher struct {
	side
	child      *rig.Child
	data, flag *weft.Region
	round      int
}

// endsWith looks at memory that a put may be writing, which is the point of the test.
//
//go:norace
func endsWith(b, suffix []byte) bool {
	for i, want := range suffix {
		if b[len(b)-len(suffix)+i] != want {
			return false
		}
	}
	return true
}

// inOrder plays one round, and reports whether the data was there before the signal.
func (w *fenceWatcher) inOrder(signal string, fenced bool) bool {
	w.round++
	stamp := word(w.round)
	arrived := func() bool { return endsWith(w.data.Bytes(), stamp) }
	verdict := make(chan bool, 1)
	w.W.Handle(1, func(*weft.Message) { verdict <- arrived() })
	w.child.Say(w.round, signal, fenced)
	switch signal {
	case "message":
		w.Recv(1)
		verdict <- arrived()
	case "put", "atomic":
		check(w.T, w.flag.Wait(w.Ctx, func() bool { return endsWith(w.flag.Bytes(), stamp) }))
		verdict <- arrived()
	}
	w.child.Expect("flushed")
	eventually(w.T, "the signal arrives", func() bool { return len(verdict) == 1 })
	return <-verdict
}

// canOvertake reports whether a signal takes another way than a put that needs
// its owner's library. Elsewhere the two share a queue, or the put is over too
// soon for the owner to be sure of catching it halfway.
func canOvertake(tr transport, data, flag testbed.Memory, signal string) bool {
	message := signal == "message" || signal == "active"
	if tr.Link == testbed.Shm.Link {
		return data == testbed.Registered && (message || flag == testbed.Allocated)
	}
	return message && tr.Name != testbed.RC.Name
}

// Wherever the signal can overtake the put, the test also shows that it does so
// without the fence.
func TestFenceOrdersALargePut(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		size := 2*mib + tr.Scale(6*mib)
		if tr.Name == testbed.RC.Name {
			size = 640 * kib // two requests of a device that may be emulated
		}
		for _, flagMemory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
			s, child := signaller.Start(t, tr)
			w := fenceWatcher{side: s, child: child, data: s.Region(memory, size, weft.RemoteAll), flag: s.Region(flagMemory, 8, weft.RemoteAll)}
			s.Send(tagControl, w.data.Key())
			s.Send(tagControl, w.flag.Key())
			for signal := range signals {
				for range 3 {
					if !w.inOrder(signal, true) {
						t.Errorf("%s, flag in %s memory: the signal passed the fence", signal, flagMemory)
					}
				}
				if canOvertake(tr, memory, flagMemory, signal) {
					eventually(t, signal+" overtakes a put that has no fence", func() bool { return !w.inOrder(signal, false) })
				}
			}
		}
	})
}

// Nothing here waits between the steps, so only the fences keep them in order.
func TestFencedWritesLandInOrder(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, large+5, weft.RemoteAll)
		remote := a.Open(region.Key())
		last := len(region.Bytes()) - 8
		for round := range tr.Scale(8) {
			reqs := []weft.Request{remote.StartPut(0, weft.Bytes(testbed.Poisoned(remote.Len())))}
			a.E.Fence()
			reqs = append(reqs, remote.StartPut(last, weft.Bytes(word(round))))
			a.E.Fence()
			var old int64
			reqs = append(reqs, weft.StartFetch(remote, last, weft.Add, 100, &old))
			a.E.Fence()
			reqs = append(reqs, remote.StartPut(last, weft.Bytes(word(-round))))
			a.E.Fence()
			check(t, weft.Update(a.Ctx, remote, last, weft.Add, int64(1)))
			check(t, weft.WaitAll(a.Ctx, reqs...))
			a.Flush()
			equal(t, "the word that the atomic saw", int(old), round)
			equal(t, "the last word", wordAt(region.Bytes()[last:]), 1-round)
		}
	})
}

// A fence does not promise that what comes before it succeeds, nor wait for ever if it does not.
func TestFencePassesFailedAndCancelledPuts(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8*large, weft.RemoteAll)
		remote, data := a.Open(region.Key()), weft.Bytes(make([]byte, 8*large))

		put := remote.StartPut(0, data)
		a.E.Fence()
		send := a.E.StartSend(1, weft.Bytes(nil))
		want(t, errOf(put.Wait(ended)), nil, ended.Err())
		b.Recv(1)
		a.Wait(send)

		put = remote.StartPut(0, data)
		a.E.Fence()
		send = a.E.StartSend(1, weft.Bytes(nil))
		check(t, region.Close())
		b.Recv(1)
		a.Wait(send)
		want(t, errOf(put.Wait(a.Ctx)), nil, weft.ErrAccess)
		want(t, a.E.Flush(a.Ctx), nil, weft.ErrAccess)
		exercise(a, b)
	})
}
