package api_test

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Both ends are in this process, so the counts cover sender and receiver.
func TestSmallOperationsAllocateNothing(t *testing.T) {
	if rig.Race {
		t.Skip("the race detector allocates")
	}
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		out, in, header := make([]byte, 64), make([]byte, 4*kib), make([]byte, 16)
		mapped := a.Open(b.Alloc(64, weft.RemoteAll).Key())
		served := a.Open(b.Register(make([]byte, 64), weft.RemoteAll).Key())
		b.W.Handle(1, func(m *weft.Message) {
			check(t, errOf(m.Recv(b.Ctx, in)))
			b.Send(1, nil)
		})
		answer := make([]byte, 100)
		b.W.Handle(2, func(m *weft.Message) {
			check(t, errOf(m.Recv(b.Ctx, in)))
			check(t, m.Reply(b.Ctx, answer))
		})
		b.W.HandleInline(3, func(m *weft.Message) { m.StartReply(weft.Bytes(answer)) })
		reply := make([]byte, 100)
		oneSided := func(r *weft.Remote) func() {
			return func() {
				check(t, r.Put(a.Ctx, 0, out))
				check(t, weft.Update(a.Ctx, r, 0, weft.Add, int32(1)))
				a.Flush()
				check(t, r.Get(a.Ctx, 0, out))
				check(t, errOf(weft.Fetch(a.Ctx, r, 0, weft.Add, int64(1))))
			}
		}
		page := make([]byte, 4*kib)
		var reqs [2]weft.Request
		for name, op := range map[string]func(){
			"Send and Recv": func() {
				a.Send(1, out)
				check(t, errOf(b.E.Recv(b.Ctx, 1, in)))
			},
			"4 KiB": func() {
				a.Send(1, page)
				check(t, errOf(b.E.Recv(b.Ctx, 1, in)))
			},
			"queued before a masked receive": func() {
				a.Send(1, out)
				a.Flush()
				check(t, errOf(b.W.Recv(b.Ctx, anyMessage, in)))
			},
			"requests": func() {
				reqs[0] = b.W.StartRecv(weft.Match{Tag: 1}, weft.Bytes(in))
				reqs[1] = a.E.StartSend(1, weft.Bytes(out), weft.More)
				check(t, weft.WaitAll(a.Ctx, reqs[:]...))
			},
			"active message": func() {
				check(t, a.E.SendActive(a.Ctx, 1, header, out))
				check(t, errOf(a.E.Recv(a.Ctx, 1, nil)))
			},
			"call":                      func() { check(t, errOf(a.E.Call(a.Ctx, 2, header, out, reply))) },
			"call to an inline handler": func() { check(t, errOf(a.E.Call(a.Ctx, 3, header, out, reply))) },
			"one-sided, allocated":      oneSided(mapped),
			"one-sided, registered":     oneSided(served),
		} {
			for range 20 {
				op()
			}
			if n := testing.AllocsPerRun(100, op); n != 0 {
				t.Errorf("%s: %v allocations each time", name, n)
			}
		}
	})
}
