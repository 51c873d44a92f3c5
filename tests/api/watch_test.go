package api_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestNamedAndAnyReceivesMatchInTheOrderOfStarting(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		cfg := tr.Config()
		cfg.Shards = 3
		server := testbed.ListenWith(t, tr, cfg)
		server.Connect()
		client, accepted := server.Connect()
		matches := []weft.Match{{Tag: 1}, from(accepted, 1), anyMessage, {Ignore: weft.AnyTag, From: accepted.E}}
		rng := testbed.Rand(0)
		for range 100 {
			early, bufs, reqs := rng.IntN(8), make([][]byte, 8), make([]weft.Request, 8)
			for i := range early {
				client.Send(1, word(i))
			}
			for i := range reqs {
				bufs[i] = make([]byte, 8)
				reqs[i] = server.W.StartRecv(matches[rng.IntN(len(matches))], weft.Bytes(bufs[i]))
			}
			for i := early; i < len(reqs); i++ {
				client.Send(1, word(i))
			}
			testbed.Check(t, weft.WaitAll(server.Ctx, reqs...))
			for i, buf := range bufs {
				equal(t, fmt.Sprint("the message of receive ", i), wordAt(buf), i)
			}
		}
	})
}

// The second handler is ready when the first blocks, and the shard is never left to its watchdog.
func TestHandlerRunsBehindABlockedOneWhileAnotherGoroutinePolls(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		cfg := tr.Config()
		cfg.Shards = 1
		server := testbed.ListenWith(t, tr, cfg)
		a, _ := server.Connect()
		b, _ := server.Connect()
		var running atomic.Int32
		both := make(chan struct{})
		server.W.Handle(1, func(*weft.Message) {
			if running.Add(1) == 2 {
				close(both)
			}
			<-both
		})
		never := server.W.StartRecv(weft.Match{Tag: 1}, weft.Buffer{})
		never.Ready()
		a.E.StartActive(1, nil, weft.Buffer{})
		b.E.StartActive(1, nil, weft.Buffer{})
		for running.Load() < 2 && server.Ctx.Err() == nil {
			never.Ready()
		}
		equal(t, "handlers that ran", running.Load(), 2)
	})
}

func TestDoneReturnsHoweverLongWaitsMaySpin(t *testing.T) {
	cfg := testbed.Shm.Config()
	cfg.Spin = time.Hour
	server := testbed.ListenWith(t, testbed.Shm, cfg)
	client, accepted := server.Connect()
	r := server.W.StartRecv(from(accepted, 1), weft.Buffer{})
	done := r.Done()
	client.Send(1, nil)
	<-done
	testbed.Check(t, errOf(r.Wait(server.Ctx)))
}

func TestShortSyncSendEndsOnlyOnceItIsMatched(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		kept, withdrawn := a.E.StartSend(1, weft.Bytes(word(1)), weft.Sync), a.E.StartSend(2, weft.Bytes(word(2)), weft.Sync)
		wantPending(a, b, kept, withdrawn)
		withdrawn.Cancel()
		a.Send(2, word(3))
		settle(a, b)
		for tag, want := range []int{1: 1, 2: 3}[1:] {
			buf := make([]byte, 8)
			testbed.Check(t, errOf(b.E.Recv(b.Ctx, weft.Tag(tag+1), buf)))
			equal(t, "the message", wordAt(buf), want)
		}
		testbed.Check(t, errOf(kept.Wait(a.Ctx)))
	})
}

func TestReceivesThatStartTogetherTakeAllThatAnEndedEndpointHasLeft(t *testing.T) {
	const left = 200
	cfg := testbed.Shm.Config()
	cfg.Shards = 2
	server := testbed.ListenWith(t, testbed.Shm, cfg)
	for range 10 {
		client, accepted := server.Connect()
		for range left {
			client.Send(1, nil)
		}
		testbed.Check(t, client.E.Close())
		<-accepted.E.Done()
		var all sync.WaitGroup
		var waiting atomic.Int32
		for range 4 {
			all.Go(func() {
				for range left / 4 {
					if r := server.W.StartRecv(anyMessage, weft.Buffer{}); !r.Ready() {
						waiting.Add(1)
						r.Cancel()
					}
				}
			})
		}
		all.Wait()
		equal(t, "receives that passed the messages over", waiting.Load(), 0)
	}
}
