package rdma

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestPiecesThatLieTogetherAtThePeerShareARequest(t *testing.T) {
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		const count, size = 64, 16 << 10
		a, b := testbed.Pair(t, tr)
		here, there, want := a.Alloc(2*count*size, 0), b.Alloc(count*size, weft.RemoteAll), testbed.Pattern(count*size, 1)
		r, spans := a.Open(there.Key()), make([]weft.Span, count)
		for i := range spans {
			spans[i] = weft.Span{Off: 2 * i * size, Len: size}
			copy(here.Bytes()[spans[i].Off:], want[i*size:][:size])
		}
		before := counter(a.W, "rc_posts")
		a.Wait(r.StartPut(0, here.Spans(spans...), weft.Sync))
		testbed.CheckPattern(t, there.Bytes(), 1)
		testbed.Poison(here.Bytes())
		a.Wait(r.StartGet(0, here.Spans(spans...)))
		var got []byte
		for _, s := range spans {
			got = append(got, here.Bytes()[s.Off:][:size]...)
		}
		testbed.CheckPattern(t, got, 1)
		if n := counter(a.W, "rc_posts") - before; n > count*2/3 {
			t.Errorf("twice %d pieces took %d requests", count, n)
		}
	})
}
