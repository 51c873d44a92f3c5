package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The costs that docs/guarantees.md states.
const (
	endpointCost = 1 << 20 // while it is busy
	offerCost    = 512
	maxOffers    = 1 << 17
)

const (
	floodBuffered = 4 << 20
	floodLargest  = 20_000
)

func floodSize(i int) int { return []int{8, 1000, 3000, floodLargest, 0}[i%5] }

// A flooder has several workers, each of which starts many sends at once. It says
// "started", and when all have been received, the processor time that it used.
var flooder = testbed.NewBareRole("flooder", func(p *testbed.Peer) {
	senders, count := p.Int(0), p.Int(1)
	var data [5][]byte
	for i := range data {
		data[i] = testbed.Pattern(floodSize(i), i)
	}
	var endpoints []*weft.Endpoint
	for range senders {
		w, err := weft.NewWorker(p.Transport.Config())
		testbed.Check(p.T, err)
		defer w.Close()
		e, err := w.Dial(p.Ctx, p.Addr)
		testbed.Check(p.T, err)
		endpoints = append(endpoints, e)
	}
	start := rig.CPUTime()
	var sends []weft.Request
	for i := range count {
		for _, e := range endpoints {
			sends = append(sends, e.StartSend(weft.Tag(i), weft.Bytes(data[i%len(data)])))
		}
	}
	p.Say("started")
	testbed.Check(p.T, weft.WaitAll(p.Ctx, sends...))
	p.Say(int64(rig.CPUTime() - start))
})

// flood returns what the receiver's heap grew by, and the processor time of both sides.
func flood(t *testing.T, tr testbed.Transport, senders, count int) (heap int64, work time.Duration) {
	tr.MaxBuffered = floodBuffered
	server := testbed.Listen(t, tr)
	before, start := rig.Measure(), rig.CPUTime()
	child := flooder.Launch(t, tr, server.L.Addr().String(), testbed.Args(senders, count))
	var sides []testbed.Side
	for range senders {
		sides = append(sides, server.Accept())
	}
	child.Expect("started")

	// The last message that can arrive unasked shows that all before it have.
	reach := min(count, maxOffers)
	receive(sides, []int{reach - 1})
	work = rig.CPUTime() - start
	if count > reach {
		time.Sleep(100 * time.Millisecond) // for any that should not follow
	}
	after := rig.Measure()
	heap = after.Heap - before.Heap
	limit := int64(floodBuffered + senders*(endpointCost+reach*offerCost))
	resident := after.Resident - before.Resident
	t.Logf("%d × %d messages: heap %d KiB, resident %d KiB, limit %d KiB", senders, count, heap>>10, resident>>10, limit>>10)
	if heap > limit || resident > limit && !rig.Race {
		t.Error("the receiver holds too much")
	}

	// Backwards is the worst order for a queue that is searched from its front.
	var order []int
	for i := reach - 2; i >= 0; i-- {
		order = append(order, i)
	}
	for i := reach; i < count; i++ {
		order = append(order, i)
	}
	start = rig.CPUTime()
	receive(sides, order)
	work += rig.CPUTime() - start
	var theirs time.Duration
	child.Scan(&theirs)
	child.Wait()
	return heap, work + theirs
}

// receive takes these messages of each sender, a window at a time.
func receive(sides []testbed.Side, order []int) {
	const window = 200
	bufs := slices.Collect(slices.Chunk(make([]byte, window*floodLargest), floodLargest))
	receives := make([]weft.Request, window)
	for part := range slices.Chunk(order, window) {
		for _, s := range sides {
			for at, i := range part {
				receives[at] = s.W.StartRecv(weft.Match{Tag: weft.Tag(i), From: s.E}, weft.Bytes(bufs[at]))
			}
			for at, i := range part {
				if n := s.Wait(receives[at]).Len; n != floodSize(i) {
					s.T.Fatalf("message %d has %d bytes, want %d", i, n, floodSize(i))
				}
				testbed.CheckPattern(s.T, bufs[at][:floodSize(i)], i%5)
			}
		}
	}
}

func TestFlood(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		count := form(tr.Scale(400), 12_000)
		heap, work := flood(t, tr, 8, count)
		tenfoldHeap, tenfoldWork := flood(t, tr, 8, 10*count)
		t.Logf("ten times the load took %.1f times the memory and %.1f times the processor time",
			float64(tenfoldHeap)/float64(heap), float64(tenfoldWork)/float64(work))
		// Quadratic growth would make it a hundred. Caches and waiting make it vary.
		if tenfoldHeap > 11*heap || tenfoldWork > 40*work {
			t.Fail()
		}
	})
}

func TestFloodBeyondTheOffers(t *testing.T) {
	transports := form([]testbed.Transport{testbed.Shm}, across())
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		if rig.Race && !*long {
			t.Skip("too slow under the race detector without -long")
		}
		flood(t, tr, 1, form(maxOffers*5/4, 4*maxOffers))
	})
}
