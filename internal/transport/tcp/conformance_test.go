package tcp

import (
	"net"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

func TestMain(m *testing.M) { rig.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loopback(t testing.TB) (a, b net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	a, err = net.Dial("tcp", listener.Addr().String())
	must(t, err)
	b, err = listener.Accept()
	must(t, err)
	return a, b
}

func end(t testing.TB, conn net.Conn) transporttest.End {
	t.Helper()
	link, err := New(conn)
	must(t, err)
	return transporttest.End{Link: link, Set: transporttest.NewSet(t)}
}

// wrapped hides a socket, as some listeners do, and so gets the pump.
type wrapped struct{ net.Conn }

func TestConformance(t *testing.T) {
	rig.CheckLeaks(t)
	t.Run("socket", func(t *testing.T) {
		transporttest.Run(t, func(t *testing.T) (_, _ transporttest.End) {
			a, b := loopback(t)
			return end(t, a), end(t, b)
		})
	})
	t.Run("pump", func(t *testing.T) {
		transporttest.Run(t, func(t *testing.T) (_, _ transporttest.End) {
			a, b := loopback(t)
			return end(t, wrapped{a}), end(t, wrapped{b})
		})
	})
}
