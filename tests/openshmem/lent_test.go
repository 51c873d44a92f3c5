//go:build openshmem && linux

package openshmem_test

import "testing"

// Two PEs have a core each even on a small machine, and so lend shorter buffers than four may.
var pair = layout{"pair", 2, shm.setup}

func TestCollectivesOnBuffersWhereTheyLie(t *testing.T) {
	for _, l := range []layout{pair, {"three", 3, shm.setup}, shm, tcp, mixed} {
		t.Run(l.name, func(t *testing.T) { l.pass(t, compile(t, "lent.c", "-O2")) })
	}
}

func TestProgramsOnPEsThatHaveACoreEach(t *testing.T) {
	for _, l := range []layout{pair, {"pair on tcp", 2, tcp.setup}} {
		t.Run(l.name, func(t *testing.T) {
			l.pass(t, compile(t, "collectives.c"))
			l.pass(t, compile(t, "concurrency.c", "-O2"))
		})
	}
}
