package release

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// everyOtherPage goes from the last to the first.
func everyOtherPage(size int) (spans []weft.Span) {
	for i := listPages - 1; i >= 0; i-- {
		spans = append(spans, weft.Span{Off: 2 * i * size, Len: size})
	}
	return spans
}

func TestLists(t *testing.T) {
	notice := func(header string) *weft.Notice { return &weft.Notice{ID: listNotice, Header: []byte(header)} }
	ownsPages.against(t, func(t *testing.T, s testbed.Side) {
		for range 2 {
			for _, size := range pageSizes {
				pool, spans, data := s.Open(swap(s, nil)), everyOtherPage(size), testbed.Pattern(listPages*size, size)
				s.Wait(pool.StartPutSpans(spans, weft.Vector(data[:7], data[7:]), notice("put")))
				s.Wait(pool.StartGetSpans(spans, weft.Bytes(testbed.Poison(data)), notice("get")))
				testbed.CheckPattern(t, data, size)
				swap(s, nil)
				_, err := pool.StartPutSpans(spans, weft.Bytes(data), notice("closed")).Wait(s.Ctx)
				testbed.Want(t, err, weft.ErrAccess)
				testbed.Check(t, s.E.SendActive(s.Ctx, listNotice, []byte("end"), nil))
			}
		}
	})
}

func TestLeases(t *testing.T) {
	usesLease.against(t, func(t *testing.T, s testbed.Side) {
		for _, size := range pageSizes {
			pool, spans := s.Alloc(2*listPages*size, 0), everyOtherPage(size)
			lease, err := pool.Lease(spans, weft.RemoteAll)
			testbed.Check(t, err)
			swap(s, lease.Key())
			swap(s, nil)
			var data []byte
			for _, span := range spans {
				data = append(data, pool.Bytes()[span.Off:][:span.Len]...)
			}
			testbed.CheckPattern(t, data, size)
			testbed.Check(t, lease.Close())
			testbed.Poison(pool.Bytes())
			swap(s, nil)
			swap(s, nil)
			testbed.CheckPoison(t, pool.Bytes())
		}
	})
}
