//go:build openshmem && linux

package openshmem_test

import "testing"

func TestRootOfABroadcastWaitsForNobody(t *testing.T) {
	for _, l := range []layout{shm, tcp, mixed} {
		l.pass(t, compile(t, "ahead.c"), "broadcasts")
	}
}

func TestCompareAndSwapThatDoesNotWait(t *testing.T) { tcp.pass(t, compile(t, "ahead.c"), "swap") }

func TestFlagAfterABurstLeavesAtOnce(t *testing.T) {
	tcp.pass(t, compile(t, "ahead.c"), "flag")
	tcp.pass(t, compile(t, "ahead.c"), "signal")
}

func TestMismatchesThatNobodyWaitedToSee(t *testing.T) {
	for _, l := range []layout{shm, tcp} {
		for _, how := range []string{"two-roots", "no-root", "short-and-long", "long-and-barrier"} {
			out, status := run(l.command(compile(t, "ahead.c"), how)...)
			contains(t, out, "the PEs disagree")
			if status != 1 {
				t.Errorf("%s on %s: status %d", how, l.name, status)
			}
		}
	}
}
