package release

import (
	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const (
	listNotice = 9
	listPages  = 300
)

// pageSizes are for one frame, several and gathered ones.
var pageSizes = []int{3, 1000, 20_000}

// ownsPages checks its pages when the notice of a put comes.
var ownsPages = newScript("owns pages", func(s testbed.Side) {
	notices := make(chan string, 16)
	s.W.Handle(listNotice, func(m *weft.Message) { notices <- string(m.Header) })
	expect := func(header string) {
		select {
		case got := <-notices:
			equal(s, "notice", got, header)
		case <-s.Ctx.Done():
			s.T.Fatalf("the notice %q did not come", header)
		}
	}
	for _, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
		for _, size := range pageSizes {
			pool := s.Region(memory, 2*listPages*size, weft.RemoteAll)
			pages := testbed.Poison(pool.Bytes())
			swap(s, pool.Key())
			expect("put")
			var data []byte
			for i := listPages - 1; i >= 0; i-- {
				data = append(data, pages[2*i*size:][:size]...)
				testbed.CheckPoison(s.T, pages[(2*i+1)*size:][:size])
			}
			testbed.CheckPattern(s.T, data, size)
			expect("get")
			testbed.Check(s.T, pool.Close())
			swap(s, nil)
			expect("end")
		}
	}
})

// usesLease takes a lease for the region that it looks like.
var usesLease = newScript("uses a lease", func(s testbed.Side) {
	for _, size := range pageSizes {
		lease, back := s.Open(swap(s, nil)), make([]byte, listPages*size)
		equal(s, "length", lease.Len(), len(back))
		s.Wait(lease.StartPut(0, weft.Bytes(testbed.Pattern(len(back), size)), weft.Sync))
		testbed.Check(s.T, lease.Get(s.Ctx, 0, back))
		testbed.CheckPattern(s.T, back, size)
		swap(s, nil)
		swap(s, nil)
		_, err := lease.StartPut(0, weft.Bytes(back), weft.Sync).Wait(s.Ctx)
		testbed.Want(s.T, err, weft.ErrAccess)
		swap(s, nil)
	}
})
