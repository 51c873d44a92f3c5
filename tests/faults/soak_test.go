package faults

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A soaker plays every activity on one endpoint, and between cycles uses and
// discards another. Told a number of cycles, it runs them and says what it holds.
var soaker = testbed.NewBareRole("soaker", func(p *testbed.Peer) {
	l := meet(p)
	s := newSession(p.Side, half(p.Args[0]))
	p.Say("ready")
	script := testbed.Rand(5) // the same on both sides
	for cycles := 0; p.Scan(&cycles) == nil; {
		for range cycles {
			for _, a := range activities {
				_, err := s.playRound(a)
				testbed.Check(p.T, err)
				s.round++
			}
			s.giveUp(script)
			visit := *p
			if l == nil {
				visit.Dial()
			} else {
				var err error
				visit.E, err = l.Accept(p.Ctx)
				testbed.Check(p.T, err)
			}
			s.leaveUntidily(visit.Side, script)
		}
		usage, err := json.Marshal(rig.Measure())
		testbed.Check(p.T, err)
		p.Say(string(usage))
	}
})

// giveUp cancels a send and its receive at random moments, and discards what is left.
func (s *session) giveUp(script *rand.Rand) {
	size, patience := testbed.Spread(script, large), testbed.Spread(script, time.Millisecond)
	match := weft.Match{Tag: tagData, From: s.E}
	var r weft.Request
	if s.half == lead {
		r = s.E.StartSend(tagData, weft.Bytes(s.buf[:size]))
	} else {
		r = s.W.StartRecv(match, weft.Bytes(s.buf))
	}
	ctx, cancel := context.WithTimeout(s.Ctx, patience)
	defer cancel()
	testbed.Want(s.T, weft.WaitAll(ctx, r), nil, context.DeadlineExceeded, weft.ErrCanceled)
	s.meetUp()
	if m, ok := s.W.TryClaim(match); ok {
		m.Discard()
	}
	s.meetUp()
}

func (s *session) meetUp() {
	s.Send(tagRound, nil)
	s.Recv(tagRound)
}

// leaveUntidily ends an endpoint that has open regions, requests that nobody
// waits for, and messages that nobody received.
func (s *session) leaveUntidily(v testbed.Side, script *rand.Rand) {
	region := v.Alloc(medium, weft.RemoteAll)
	v.Send(tagKey, region.Key())
	testbed.Check(v.T, v.Open(v.Recv(tagKey)).Put(v.Ctx, 0, s.buf[:100]))
	v.Send(1000, s.buf[:1000])
	v.E.StartSend(1001, weft.Bytes(make([]byte, medium)), weft.Sync)
	v.W.StartRecv(weft.Match{Tag: 1002, From: v.E}, weft.Bytes(nil))
	v.Flush()
	s.meetUp()

	closer, abort := halves[script.IntN(2)], script.IntN(2) == 0
	switch {
	case s.half != closer:
		if v.Await(v.E.Done()); errors.Is(v.E.Err(), io.EOF) == abort {
			v.T.Fatalf("the endpoint ended with %v; aborted: %v", v.E.Err(), abort)
		}
		v.E.Abort() // drops what was not received
	case abort:
		v.E.Abort()
	default:
		testbed.Check(v.T, v.E.Close())
	}
	testbed.Check(v.T, region.Close())
}

func TestSoak(t *testing.T) {
	cases := batch{t: t}
	defer cases.Wait()
	for _, tr := range across() {
		cases.run(tr.Name, func(t *testing.T) { soak(t, tr) })
	}
}

// Its roles run in this process, so nothing else may.
func TestSoakOnSimulatedNIC(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC}, soak)
}

func soak(t *testing.T, tr testbed.Transport) {
	at := seat{tr: tr}
	d := startDuo(t, soaker, anyPort, at.with(lead), at.with(follow))
	run := func(cycles int) (usage [2]rig.Usage) {
		d.say(cycles)
		for i, c := range d {
			testbed.Check(t, json.Unmarshal([]byte(c.Hear()), &usage[i]))
		}
		return usage
	}
	step := form(tr.Scale(6), 100)
	run(step)
	first, cycles := run(0), 0
	for start := time.Now(); cycles == 0 || time.Since(start) < form(0, 10*time.Minute); cycles += 2 * step {
		run(2 * step)
	}
	var last [2]rig.Usage
	// What an ended endpoint holds may take a moment to go.
	if !rig.Eventually(5*time.Second, func() bool {
		last = run(0)
		return flat(first[0], last[0]) && flat(first[1], last[1])
	}) {
		t.Fail()
	}
	t.Logf("over %d cycles\nfrom %+v\nto   %+v", cycles, first, last)
	d.say("bye")
	d.wait()
}

// flat allows for pools and the Go runtime, which grow to a high-water mark.
func flat(from, to rig.Usage) bool {
	return to.Goroutines <= from.Goroutines && to.Descriptors <= from.Descriptors && to.Shared <= from.Shared &&
		to.Heap <= from.Heap+1<<20 && (rig.Race || to.Resident <= from.Resident+16<<20) && to.Mappings <= from.Mappings+100
}
