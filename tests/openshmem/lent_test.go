//go:build openshmem && linux

package openshmem_test

import "testing"

func TestCollectivesOnBuffersWhereTheyLie(t *testing.T) {
	for _, l := range []layout{pair, {"three", 3, shm.setup}, shm, tcp, mixed} {
		t.Run(l.name, func(t *testing.T) { l.pass(t, compile(t, "lent.c", "-O2")) })
	}
}

// Two PEs have a core each even on a small machine, and so wait in other ways than four may.
func TestCollectivesOfPEsThatHaveACoreEach(t *testing.T) {
	pair.pass(t, compile(t, "collectives.c"))
	layout{"tcp", 2, tcp.setup}.pass(t, compile(t, "collectives.c"))
}
