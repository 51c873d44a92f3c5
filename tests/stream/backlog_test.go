package stream

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// crowd is more diallers than a backlog keeps of those that left nothing.
const crowd = 2100

func forShmAndTCP(t *testing.T, f func(*testing.T, testbed.Transport)) {
	testbed.ForEach(t, []testbed.Transport{testbed.Shm, testbed.TCP}, f)
}

// drop dials, writes and closes. Only the dial may fail.
func drop(client testbed.Side, addr string, size, seed int) error {
	c, err := client.W.DialConn(client.Ctx, addr)
	if err == nil {
		end{client, c}.write(size, seed)
		testbed.Check(client.T, c.Close())
	}
	return err
}

func accept(t *testing.T, l net.Listener) end {
	c, err := l.Accept()
	testbed.Check(t, err)
	t.Cleanup(func() { c.Close() })
	return end{testbed.Side{T: t}, c}
}

func wantBusy(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "backlog") {
		t.Fatalf("got %v, want a refusal that names the backlog", err)
	}
}

func TestNothingIsLostBeforeAccept(t *testing.T) {
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		l, client := listen(t, tr), testbed.NewSide(t, tr.Config())
		for i := range crowd {
			testbed.Check(t, drop(client, l.Addr().String(), 1+i, 1))
		}
		lengths := map[int]bool{}
		for range crowd {
			got, err := io.ReadAll(accept(t, l).Conn)
			testbed.Check(t, err)
			testbed.CheckPattern(t, got, 1)
			lengths[len(got)] = true
		}
		if len(lengths) != crowd {
			t.Errorf("%d of %d arrived", len(lengths), crowd)
		}
	})
}

func TestFullBacklogRefusesDiallers(t *testing.T) {
	const limit, size = 1 << 20, 100 << 10
	tr := testbed.TCP
	tr.MaxBuffered = limit
	l, client := listen(t, tr), testbed.NewSide(t, tr.Config())
	// These stay open, and a Flush shows that their bytes have been counted.
	taken := 0
	for ; ; taken++ {
		e, err := client.W.Dial(client.Ctx, l.Addr().String())
		if err != nil || taken*size > 2*limit {
			wantBusy(t, err)
			break
		}
		end{client, e.Conn()}.write(size, 1)
		testbed.Check(t, e.Flush(client.Ctx))
	}
	for range taken {
		accept(t, l).expect(size, 1)
	}
	testbed.Check(t, drop(client, l.Addr().String(), 10, 2))
	accept(t, l).expect(10, 2)
}

func TestUnreceivedMessagesOfPeersThatLeftAreBounded(t *testing.T) {
	const limit, size = 1 << 20, 16 << 10
	tr := testbed.TCP
	tr.MaxBuffered = limit
	server, client := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
	visit := func() (err error) {
		if client.E, err = client.W.Dial(client.Ctx, server.L.DialString()); err == nil {
			client.Send(1, testbed.Pattern(size, 1))
			testbed.Check(t, client.E.Close())
		}
		return err
	}
	taken := 0
	for ; ; taken++ {
		if err := visit(); err != nil || taken*size > limit {
			wantBusy(t, err)
			break
		}
	}
	// Receiving makes room as well as Accept does.
	for buf := make([]byte, size); taken > 0; taken-- {
		_, err := server.W.Recv(server.Ctx, weft.Match{Tag: 1}, buf)
		testbed.Check(t, err)
		testbed.CheckPattern(t, buf, 1)
	}
	testbed.Check(t, visit())
}

func TestServerThatNeverAccepts(t *testing.T) {
	tr := testbed.TCP
	tr.MaxBuffered = 64 << 10
	server, client := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
	var handled atomic.Int32
	server.W.Handle(1, func(*weft.Message) { handled.Add(1) })
	for range crowd {
		e, err := client.W.Dial(client.Ctx, server.L.DialString())
		testbed.Check(t, err)
		testbed.Check(t, e.SendActive(client.Ctx, 1, nil, make([]byte, 1000)))
		testbed.Check(t, e.Close())
	}
	if !rig.Eventually(testbed.Patience, func() bool { return handled.Load() == crowd }) {
		t.Fatalf("%d of %d were handled", handled.Load(), crowd)
	}
	// The listener has forgotten many of them, so a latecomer is not far from the front.
	last, err := client.W.Dial(client.Ctx, server.L.DialString())
	testbed.Check(t, err)
	kept := 0
	for e := server.Accept().E; e.Err() != nil || e.RemoteAddr().String() != last.Conn().LocalAddr().String(); e = server.Accept().E {
		kept++
	}
	if kept > crowd*3/4 {
		t.Errorf("the listener kept %d of %d endpoints that had left nothing", kept, crowd)
	}
}

func TestClosingTheListenerResetsWhatWaits(t *testing.T) {
	rig.NeedLinux(t)
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		for _, n := range []network{plainTCP, weftOver(t, tr), upgradedOver(t, tr)} {
			for _, size := range []int{0, 100} {
				l, err := n.listen("127.0.0.1:0")
				testbed.Check(t, err)
				c, err := n.dial(context.Background(), l.Addr().String())
				testbed.Check(t, err)
				client := end{testbed.Side{T: t}, c}
				client.write(size, 1)
				reading := blocked(t, client.readError)
				testbed.Check(t, l.Close())
				wantOpError(t, <-reading, "read", syscall.ECONNRESET)
				c.Close()
			}
		}
	})
}
