package api_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Receivers that keep giving up race with every shard for each message.
func TestReceivesFromAnyShardTakeEachMessageOnce(t *testing.T) {
	const senders, receivers = 4, 3
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		cfg, each := tr.Config(), tr.Scale(1000)
		cfg.Shards = senders
		server := testbed.ListenWith(t, tr, cfg)
		var clients []side
		seen := make(map[*weft.Endpoint][]bool)
		for range senders {
			client, accepted := server.Connect()
			clients, seen[accepted.E] = append(clients, client), make([]bool, each)
		}
		var all sync.WaitGroup
		for _, client := range clients {
			all.Go(func() {
				for i := range each {
					client.Send(weft.Tag(i), word(i))
				}
			})
		}
		ctx, finish := context.WithCancel(server.Ctx)
		defer finish()
		var mu sync.Mutex
		left := senders * each
		for receiver := range receivers {
			all.Go(func() {
				rng, buf, next := testbed.Rand(receiver), make([]byte, 8), make(map[*weft.Endpoint]int)
				for ctx.Err() == nil {
					patient, cancel := context.WithTimeout(ctx, testbed.Spread(rng, time.Millisecond))
					st, err := server.W.Recv(patient, anyMessage, buf)
					if cancel(); err != nil {
						continue
					}
					mu.Lock()
					if i := wordAt(buf); int(st.Tag) != i || i < next[st.From] || seen[st.From][i] {
						t.Errorf("message %d with tag %d is repeated or out of order", i, st.Tag)
					} else {
						seen[st.From][i], next[st.From] = true, i
					}
					if left--; left == 0 {
						finish()
					}
					mu.Unlock()
				}
			})
		}
		all.Wait()
		equal(t, "messages that never came", left, 0)
		equal(t, "posted receives", server.W.Stats().Gauges["posted_receives"], 0)
	})
}

func TestEverySpinSettingWorks(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		for _, spin := range []string{"-1ns", "1ns", "2ms"} {
			t.Setenv("WEFT_SPIN", spin)
			s, _ := callServer.Start(t, tr)
			for i := range tr.Scale(40) {
				callAndCheck(s, uint16(i%4), i*i*100, i*1000, i, nil)
			}
		}
	})
}

func TestStoppedSenderIsReportedOnce(t *testing.T) {
	var log rig.Log
	cfg := testbed.TCP.Config()
	cfg.MaxBuffered, cfg.Logger = 64*kib, slog.New(slog.NewTextHandler(&log, nil))
	a, b := testbed.ListenWith(t, testbed.TCP, cfg).Connect()
	stops := func() uint64 { return b.W.Stats().Counters[`senders_stopped{transport="tcp"}`] }
	for range 2 {
		before, sends := stops(), make([]weft.Request, 200)
		for i := range sends {
			sends[i] = startPattern(a, 1, 4*kib, i)
		}
		eventually(t, "a count of the stop", func() bool { return stops() > before })
		for i := range sends {
			b.Expect(1, 4*kib, i)
		}
		check(t, weft.WaitAll(a.Ctx, sends...))
	}
	equal(t, "warnings", strings.Count(log.String(), "not being received"), 1)
}
