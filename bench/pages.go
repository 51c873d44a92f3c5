package main

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf"
)

// pagesRows compare lists of scattered pages with the same bytes in one piece.
func pagesRows() []row {
	var rows []row
	for _, base := range []work{pages("shm", perf.Shared), pages("shm", perf.Registered), pages("tcp", perf.Shared)} {
		for _, base.Get = range []bool{false, true} {
			whole, leased, many := base, base, base
			whole.Contiguous, leased.Lease, many.Goroutines = true, true, 16
			few, long := base, base
			few.Size, few.Pages, long.Size, long.Pages = 320, 2000, 320, 100_000
			rows = append(rows,
				base.beside(whole, "", "contiguous", 0.8),
				leased.beside(whole, "/lease", "contiguous", 0.6),
				many.beside(base, "/16-at-once", "one at a time", 1),
				many.callRow(),
				long.beside(few, "/100000", "2,000 pages", 0),
			)
		}
	}
	return grouped("Lists of pages", rows)
}

// pages runs unpinned, as the services do that move caches.
func pages(transport string, memory perf.Memory) work {
	w := at(perf.Pages, 16*kib).on(transport).unpin()
	w.Memory, w.Pages, w.Duration = memory, 2000, 60*time.Millisecond
	return w
}

func (w work) pagesName() string {
	direction, memory := "put", "alloc"
	if w.Get {
		direction = "get"
	}
	if w.Memory == perf.Registered {
		memory = "register"
	}
	return fmt.Sprintf("%s/pages/%s/%s", w.transport, memory, direction)
}

func (w work) beside(peer work, suffix, peerName string, target float64) row {
	return row{
		name: w.pagesName() + suffix, unit: bandwidth, target: target,
		weft: w.as("", w.figure), peers: []contender{peer.as(peerName, peer.figure)},
	}
}

func (w work) callRow() row {
	w.Calls = true
	return row{
		name: w.pagesName() + "/16-at-once/call", unit: nanos, target: float64(time.Millisecond), runs: 3,
		weft: w.as("", func(r perf.Result) float64 { return r.P50Nanos }),
	}
}
