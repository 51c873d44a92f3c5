// Package release runs today's code against the first release, which it builds
// from the repository's history.
//
// The files named released_*_test.go are compiled twice: into this test, and into
// the released peer. They may use only each other and what the release had, in
// its internal/testing/testbed too. To test a new feature against the release, put the
// peer's part in such a file:
//
//	var ignoresCalls = newScript("ignores calls", func(s testbed.Side) { ... })
//
// and today's part in any other:
//
//	func TestCall(t *testing.T) {
//		ignoresCalls.against(t, func(t *testing.T, s testbed.Side) { ... })
//	}
package release

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/testing/testbed/released"
)

// buildPeer builds the released peer, once for all tests.
var buildPeer = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "weft-release")
	if err != nil {
		return "", err
	}
	peerFolder = dir
	files, err := filepath.Glob("released_*_test.go")
	if err != nil {
		return "", err
	}
	return released.Build(dir, "tests/release", files, "test", "-c", "-vet=off")
})

// against runs the script in the released peer and today here, on shm and tcp,
// with each of them as the one that dials.
func (s script) against(t *testing.T, today func(*testing.T, testbed.Side)) {
	s.againstWith(t, func(*weft.Config) {}, today)
}

// againstWith is against with changed settings for today's worker.
func (s script) againstWith(t *testing.T, change func(*weft.Config), today func(*testing.T, testbed.Side)) {
	released.Need(t)
	binary, err := buildPeer()
	testbed.Check(t, err)
	testbed.ForEach(t, []testbed.Transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr testbed.Transport) {
		cfg := tr.Config()
		change(&cfg)
		tr.Secret = string(cfg.Secret)
		run := func(t *testing.T, side testbed.Side, peer *rig.Child) {
			if got := side.E.Transport(); got != tr.Link {
				t.Fatalf("connected over %s", got)
			}
			today(t, side)
			peer.Say("finished")
			peer.Wait()
		}
		t.Run("release dials", func(t *testing.T) {
			side, peer := testbed.ListenWith(t, tr, cfg).Spawn(s.role, rig.Options{Binary: binary})
			run(t, side, peer)
		})
		t.Run("release listens", func(t *testing.T) {
			peer := s.role.Launch(t, tr, "", rig.Options{Binary: binary})
			side := testbed.NewSide(t, cfg)
			side.E, err = side.W.Dial(side.Ctx, peer.Hear())
			testbed.Check(t, err)
			run(t, side, peer)
		})
	})
}

// onBothSides runs the same script in the released peer and here.
func (s script) onBothSides(t *testing.T) {
	s.against(t, func(_ *testing.T, side testbed.Side) { s.run(side) })
}
