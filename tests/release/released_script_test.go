package release

import (
	"os"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// peerFolder is where the released peer was built, if it was.
var peerFolder string

func TestMain(m *testing.M) {
	if os.Getenv("WEFTTEST_ROLE") != "" {
		rig.Main(m)
	}
	m.Run()
	os.RemoveAll(peerFolder)
}

// A script is what the released peer does with its endpoint. Its worker goes on
// serving until today's side has finished too.
type script struct {
	run  func(testbed.Side)
	role testbed.Role
}

func newScript(name string, run func(testbed.Side)) script {
	return script{run, testbed.NewBareRole(name, func(p *testbed.Peer) {
		if p.Addr != "" {
			p.Dial()
		} else {
			l, err := p.W.Listen("127.0.0.1:0")
			testbed.Check(p.T, err)
			p.Say(l.DialString())
			p.E, err = l.Accept(p.Ctx)
			testbed.Check(p.T, err)
		}
		run(p.Side)
		p.Hear()
	})}
}

// swap sends data to the other side, and returns what that sent in its turn.
func swap(s testbed.Side, data []byte) []byte {
	const tag = 1 << 62
	sent := s.E.StartSend(tag, weft.Bytes(data)) // Without credit, it waits for its receive.
	defer s.Wait(sent)
	return s.Recv(tag)
}

func equal[T comparable](s testbed.Side, what string, got, want T) {
	if got != want {
		s.T.Helper()
		s.T.Fatalf("%s is %v, want %v", what, got, want)
	}
}
