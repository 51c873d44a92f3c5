package api_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func nextCompletion(s testbed.Side, t *testing.T, q *weft.Queue) weft.Completion {
	t.Helper()
	var out [1]weft.Completion
	check(t, errOf(q.Wait(s.Ctx, out[:])))
	return out[0]
}

func startTagged(s testbed.Side, tag int, buf []byte) weft.Request {
	return s.W.StartRecv(weft.Match{Tag: weft.Tag(tag)}, weft.Bytes(buf))
}

func TestQueueGivesRequestsAsTheyEnd(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		sends, recvs := a.W.NewQueue(), b.W.NewQueue()
		bufs := make([][]byte, len(sizeClasses))
		for i, size := range sizeClasses {
			bufs[i] = make([]byte, size)
			recvs.Add(startTagged(b, i, bufs[i]), uint64(i))
		}
		out := make([]weft.Completion, 4)
		equal(t, "completions before a send", recvs.Poll(out), 0)
		testbed.Want(t, errOf(recvs.Wait(ended, out)), ended.Err())
		for i := len(bufs) - 1; i >= 0; i-- {
			sends.Add(startPattern(a, weft.Tag(i), len(bufs[i]), i, weft.More), uint64(i))
			for sends.Poll(out) == 0 {
				check(t, a.Ctx.Err())
			}
			check(t, out[0].Err)
			want := weft.Completion{Token: uint64(i), Status: weft.Status{Tag: weft.Tag(i), Len: len(bufs[i]), From: b.E}}
			equal(t, "completion", nextCompletion(b, t, recvs), want)
			testbed.CheckPattern(t, bufs[i], i)
		}
	})
}

func TestQueueIsSharedByGoroutinesAndShards(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		const peers, each = 3, 300
		cfg := tr.Config()
		cfg.Shards = peers
		server := testbed.ListenWith(t, tr, cfg)
		var clients, servers [peers]testbed.Side
		for i := range peers {
			clients[i], servers[i] = server.Connect()
		}
		q := servers[0].W.NewQueue()
		var seen [peers * each]atomic.Int32
		var left atomic.Int32
		left.Store(peers * each)
		var wg sync.WaitGroup
		for p := range peers {
			wg.Go(func() {
				for i := p * each; i < (p+1)*each; i++ {
					m := weft.Match{Tag: weft.Tag(i)}
					if i%2 == 0 {
						m.From = servers[p].E
					}
					q.Add(servers[p].W.StartRecv(m, weft.Bytes(make([]byte, 8))), uint64(i))
					clients[p].Send(m.Tag, make([]byte, 8))
				}
			})
			wg.Go(func() {
				out := make([]weft.Completion, 3)
				for {
					n, err := q.Wait(servers[p].Ctx, out)
					if err != nil {
						testbed.Want(t, err, weft.ErrClosed)
						return
					}
					for _, c := range out[:n] {
						check(t, c.Err)
						seen[c.Token].Add(1)
					}
					if left.Add(int32(-n)) == 0 {
						check(t, q.Close())
					}
				}
			})
		}
		wg.Wait()
		for i := range seen {
			equal(t, "completions of a request", seen[i].Load(), 1)
		}
	})
}

func TestQueueCloseFreesBuffersAndLosesNothing(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		q, out := b.W.NewQueue(), make([]weft.Completion, 4)
		unused := testbed.Poisoned(100)
		q.Add(startTagged(b, 1, make([]byte, 100)), 1)
		q.Add(startTagged(b, 2, unused), 2)
		q.Add(startPattern(b, 3, 1<<20, 3, weft.Sync), 3)
		a.Send(1, make([]byte, 100))
		a.Flush()
		check(t, q.Close())
		q.Add(startTagged(b, 2, unused), 4)
		a.Send(2, testbed.Pattern(100, 2))
		b.Expect(2, 100, 2)
		testbed.CheckPoison(t, unused)
		equal(t, "completions after Close", q.Poll(out), 1)
		equal(t, "token", out[0].Token, 1)
		testbed.Want(t, errOf(q.Wait(b.Ctx, out)), weft.ErrClosed)
		testbed.Want(t, q.Close(), weft.ErrClosed)
	})
}

func TestQueueReportsMisuseAndTheWorkersEnd(t *testing.T) {
	s := testbed.NewSide(t, weft.Config{})
	q := s.W.NewQueue()
	r := startTagged(s, 1, nil)
	q.Add(r, 1)
	q.Add(r, 2)
	q.Add(weft.Request{}, 3)
	for _, token := range []uint64{2, 3} {
		c := nextCompletion(s, t, q)
		equal(t, "token", c.Token, token)
		equal(t, "failed", c.Err != nil, true)
	}
	equal(t, "Wait without room failed", errOf(q.Wait(s.Ctx, nil)) != nil, true)
	go s.W.Close()
	testbed.Want(t, nextCompletion(s, t, q).Err, weft.ErrClosed)
	testbed.Want(t, errOf(q.Wait(s.Ctx, make([]weft.Completion, 1))), weft.ErrClosed)
}

func TestRequestCancel(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		weft.Request{}.Cancel()
		q := a.W.NewQueue()
		for _, start := range []func() weft.Request{
			func() weft.Request { return startTagged(a, 1, nil) },
			func() weft.Request { return startPattern(a, 2, 1<<20, 0, weft.Sync) },
		} {
			waited := start()
			go waited.Cancel()
			testbed.Want(t, errOf(waited.Wait(a.Ctx)), context.Canceled)

			queued := start()
			q.Add(queued, 7)
			queued.Cancel()
			queued.Cancel()
			testbed.Want(t, nextCompletion(a, t, q).Err, context.Canceled)
		}

		// The record of a request that has ended serves the next one, which Cancel must leave alone.
		old := startTagged(a, 1, nil)
		b.Send(1, nil)
		a.Await(old.Done())
		old.Cancel()
		a.Wait(old)
		next := startTagged(a, 1, nil)
		old.Cancel()
		b.Send(1, nil)
		a.Wait(next)
	})
}
