package faults

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A pinger plays a half of some ping-pongs. Before each message it pauses for
// about as long as its peer spins, yields, or waits for the background goroutine.
// It has no keepalives, so that a lost wake-up stops it for good.
var pinger = testbed.NewBareRole("pinger", func(p *testbed.Peer) {
	meet(p)
	h, rounds, twist := half(p.Args[0]), p.Int(1), p.Args[2]
	if twist == "goroutine hog" {
		go spin(p.Ctx)
	}
	p.Say("ready")
	rng := testbed.Rand(len(h))
	buf := make([]byte, 8)
	for i := range 2 * rounds {
		if twist == "membarrier denied later" && i == rounds {
			testbed.Check(p.T, rig.Deny("membarrier"))
		}
		if sending := i%2 == 0 == (h == lead); sending {
			limit := 250 * time.Microsecond
			if rng.IntN(200) == 0 {
				limit = 4 * time.Millisecond
			}
			testbed.Pause(testbed.Spread(rng, limit))
			p.Send(tagData, testbed.Fill(buf, i))
			continue
		}
		ctx, cancel := context.WithTimeout(p.Ctx, 20*promptly)
		r := p.W.StartRecv(weft.Match{Tag: tagData, From: p.E}, weft.Bytes(buf))
		if rng.IntN(100) == 0 { // Nobody polls but the background goroutine.
			select {
			case <-r.Done():
			case <-ctx.Done():
			}
		}
		_, err := r.Wait(ctx)
		if err != nil || ctx.Err() != nil {
			p.T.Fatalf("message %d: %v, %v\n%s", i, err, ctx.Err(), rig.Stacks())
		}
		testbed.CheckPattern(p.T, buf, i)
		cancel()
	}
	p.Say("done")
	p.Hear() // Closing would wake the peer.
})

func spin(ctx context.Context) {
	for ctx.Err() == nil { //nolint:revive // The condition is the work.
	}
}

var hog = rig.NewRole("hog", func(*rig.Parent) error {
	spin(context.Background()) // It ends with the test.
	return nil
})

func TestNoLostWakeUp(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		tr.PeerTimeout = -1
		single := rig.Options{Env: []string{"GOMAXPROCS=1"}}
		for _, c := range []struct {
			twist       string
			short, full int
			options     rig.Options
			only        string // the transport that it applies to
		}{
			{"plain", 2000, 1e6, rig.Options{}, ""},
			{"GOMAXPROCS=1", 1000, 1e6, single, ""},
			{"process hogs", 200, 1e6, rig.Options{}, ""},
			{"goroutine hog", 4, 500, single, ""}, // Each turn waits for Go's preemption.
			{"membarrier denied", 500, 1e5, rig.Options{Deny: []string{"membarrier"}}, "shm"},
			{"membarrier denied later", 500, 1e5, rig.Options{}, "shm"},
		} {
			if c.only != "" && c.only != tr.Name || tr.Name == testbed.SimNIC.Name && c.options.Env != nil {
				continue
			}
			t.Run(c.twist, func(t *testing.T) {
				if c.twist == "process hogs" {
					for range runtime.GOMAXPROCS(0) {
						hog.Start(t, rig.Options{})
					}
				}
				at, rounds := seat{tr, c.options}, form(tr.Scale(c.short), c.full)
				d := startDuo(t, pinger, anyPort, at.with(lead, rounds, c.twist), at.with(follow, rounds, c.twist))
				d.expect("done")
				d.say("bye")
				d.wait()
			})
		}
	})
}
