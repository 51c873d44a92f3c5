package connect

import (
	"io"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// dialsInTurn is how many connections a dialler makes, each after the last.
const dialsInTurn = 250

// numberer writes each connection's number on it, the last one's first.
var numberer = testbed.NewBareRole("numberer", func(p *testbed.Peer) {
	var conns []io.Writer
	for range dialsInTurn {
		if p.Args[0] == "DialConn" {
			c, err := p.W.DialConn(p.Ctx, p.Addr)
			testbed.Check(p.T, err)
			conns = append(conns, c)
		} else {
			p.Dial()
			conns = append(conns, p.E.Conn())
		}
	}
	for i := len(conns) - 1; i >= 0; i-- {
		_, err := conns[i].Write([]byte{byte(i)})
		testbed.Check(p.T, err)
	}
	p.Hear()
})

// Programs tell their connections apart by this order, as they do with TCP.
func TestDialsInTurnAreAcceptedInTurn(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.Shm, testbed.TCP, testbed.TLS}, func(t *testing.T, tr testbed.Transport) {
		expectOrder := func(t *testing.T, addr, dial string, accept func() io.Reader) {
			numberer.Launch(t, tr, addr, testbed.Args(dial))
			for i := range dialsInTurn {
				var number [1]byte
				_, err := io.ReadFull(accept(), number[:])
				if testbed.Check(t, err); int(number[0]) != i {
					t.Fatalf("Accept %d returned dial %d", i, number[0])
				}
			}
		}
		t.Run("Dial", func(t *testing.T) {
			s := testbed.Listen(t, tr)
			expectOrder(t, s.L.Addr().String(), "Dial", func() io.Reader { return s.Accept().E.Conn() })
		})
		t.Run("DialConn", func(t *testing.T) {
			l, err := testbed.NewSide(t, tr.Config()).W.ListenConn("127.0.0.1:0")
			testbed.Check(t, err)
			expectOrder(t, l.Addr().String(), "DialConn", func() io.Reader {
				c, err := l.Accept()
				testbed.Check(t, err)
				return c
			})
		})
	})
}
