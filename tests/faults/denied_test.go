package faults

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func onShm(t *testing.T, f func(*testing.T, seat)) {
	testbed.ForEach(t, []testbed.Transport{testbed.Shm}, func(t *testing.T, tr testbed.Transport) {
		tr.Debug = true
		f(t, seat{tr: tr})
	})
}

func (d duo) checkLogged(t *testing.T, text string) {
	t.Helper()
	if !strings.Contains(d[0].Log()+d[1].Log(), text) {
		t.Errorf("neither log mentions %s", text)
	}
}

func TestDeniedSystemCalls(t *testing.T) {
	onShm(t, func(t *testing.T, direct seat) {
		direct.Env = []string{"WEFT_PROTOCOL=rndv-split"} // A sender that found the ring faster would meet no denial.
		for _, c := range []struct {
			calls  string
			victim int // the leader sends, and so writes; the follower reads
			logged string
		}{
			{"process_vm_readv", 0, ""},
			{"process_vm_readv", 1, "process_vm_readv"},
			{"process_vm_writev", 0, "process_vm_writev"},
			{"process_vm_writev", 1, ""},
			{"process_vm_readv process_vm_writev membarrier", 0, "process_vm_"},
			{"process_vm_readv process_vm_writev membarrier", 1, "process_vm_"},
		} {
			name := fmt.Sprint(c.calls, " for the ", halves[c.victim], "er")
			t.Run(name+" from the start", func(t *testing.T) {
				seats := [2]seat{direct, direct}
				seats[c.victim].Deny = strings.Fields(c.calls)
				d := startPlayers(t, anyPort, everything, seats[0], seats[1])
				d.finish()
				d.checkLogged(t, c.logged)
			})
			t.Run(name+" later", func(t *testing.T) {
				rng := testbed.Rand(4)
				for range form(1, 50) {
					d := startPlayers(t, anyPort, "rendezvous", direct, direct)
					d.advance(1 + rng.IntN(4))
					d[c.victim].Say("deny", c.calls)
					d[c.victim].Expect("ok")
					d.finish()
					d.checkLogged(t, c.logged)
				}
			})
		}
	})
}

// Each is process 1, so a copy by the peer's own idea of its PID would read the reader.
func TestContainersWithEqualPIDs(t *testing.T) {
	onShm(t, func(t *testing.T, at seat) {
		at.Options = rig.Options{Container: true}
		startPlayers(t, anyPort, everything, at, at).finish()
	})
}

// Only one of the two may touch the other's memory.
func TestPeerOfAnotherUser(t *testing.T) {
	onShm(t, func(t *testing.T, root seat) {
		root.tr.Secret = "known to both users"
		nobody := root
		nobody.User = 65534
		startPlayers(t, anyPort, everything, root, nobody).finish()
		startPlayers(t, anyPort, everything, nobody, root).finish()
	})
}
