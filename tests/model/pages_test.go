package model

import (
	"bytes"
	"errors"
	"math/rand/v2"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// drawSpans cuts size bytes into pieces, and puts them in a random order with gaps between.
func drawSpans(rng *rand.Rand, size, gap int) (spans []weft.Span, extent int) {
	longest := max(size/100, testbed.Spread(rng, size)) + 1
	for size > 0 {
		n := min(size, rng.IntN(longest+1))
		spans = append(spans, weft.Span{Off: extent, Len: n})
		size, extent = size-n, extent+n+gap
	}
	rng.Shuffle(len(spans), func(i, j int) { spans[i], spans[j] = spans[j], spans[i] })
	return spans, extent
}

func gather(memory []byte, spans []weft.Span) (data []byte) {
	for _, s := range spans {
		data = append(data, memory[s.Off:][:s.Len]...)
	}
	return data
}

// A peer puts a list, in a region or in a lease, and gets it back. The notice must
// find the data in place. The peer then goes on putting while the owner closes.
var _ = addOperation("pages", 3, func(d *draft) {
	l, from, to := d.direction()
	size, id, leased := pick(d.Rand, d.size(), d.upTo(2<<20)), uint16(d.id), oneIn(d.Rand, 2)
	spans, extent := drawSpans(d.Rand, size, 3)
	leaseSpans, poolSize := drawSpans(d.Rand, extent, 5)
	d.on(to, func(a *actor) {
		pool := a.region(poolSize, weft.RemoteAll)
		exposed, view := pool, pool.Bytes
		if leased {
			exposed = a.keep(pool.Lease(leaseSpans, weft.RemoteRead|weft.RemoteWrite))
			view = func() []byte { return gather(pool.Bytes(), leaseSpans) }
		}
		noticed, w := make(chan struct{}, 2), a.w
		w.Handle(id, func(*weft.Message) { noticed <- struct{}{} })
		a.afterRound(func() { w.Handle(id, nil) })
		a.say(l, exposed.Key())
		select {
		case <-noticed:
		case <-a.endpoints[l].Done():
			a.must(l, a.endpoints[l].Err())
		case <-a.ctx.Done():
			a.Fatalf("the notice did not come")
		}
		// A closed worker's memory is garbage.
		if !a.doomed(noLink) && !bytes.Equal(gather(view(), spans), testbed.Pattern(size, d.id)) {
			a.Fatalf("a notice overtook its list")
		}
		if _, ok := a.hear(l); !ok || !a.say(l, nil) || !leased {
			return
		}
		a.dawdle()
		// Two goroutines close it, as a timeout and a defer would, and each may rely on it.
		closed := make(chan error, 2)
		for range cap(closed) {
			go func() { closed <- exposed.Close() }()
		}
		if err := <-closed; !errors.Is(err, weft.ErrClosed) {
			a.must(noLink, err)
		}
		testbed.Poison(pool.Bytes())
		a.say(l, nil)
		if a.hear(l); !a.doomed(noLink) {
			testbed.CheckPoison(a, pool.Bytes())
		}
		if len(noticed) > 0 {
			a.Fatalf("a list that failed has sent its notice")
		}
	})
	d.on(from, func(a *actor) {
		remote := a.open(l)
		put := func(hasty bool, then *weft.Notice) error {
			buf := a.source(testbed.Pattern(size, d.id))
			defer buf.release()
			_, err := a.wait(a.patience(hasty), remote.StartPutSpans(spans, buf.Buffer, then))
			return err
		}
		a.must(l, put(false, &weft.Notice{ID: id}))
		buf := a.buffer(size)
		_, err := a.wait(a.patience(oneIn(a.Rand, 4)), remote.StartGetSpans(spans, buf.Buffer, nil))
		if got := buf.release(); !a.gaveUp(err) && a.ok(l, err) && !a.doomed(l) {
			testbed.CheckPattern(a, got, d.id)
		}
		a.say(l, nil)
		if _, ok := a.hear(l); !ok || !leased {
			return
		}
		for range 4 {
			if err := put(oneIn(a.Rand, 2), nil); !a.gaveUp(err) && !errors.Is(err, weft.ErrAccess) {
				a.must(l, err)
			}
		}
		if _, ok := a.hear(l); !ok {
			return
		}
		if err := put(false, &weft.Notice{ID: id}); !errors.Is(err, weft.ErrAccess) {
			a.must(l, err)
			a.Errorf("a put to a closed lease succeeded")
		}
		a.say(l, nil)
	})
})
