package stream

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func listen(t *testing.T, tr testbed.Transport) net.Listener {
	l, err := testbed.NewSide(t, tr.Config()).W.ListenConn("127.0.0.1:0")
	testbed.Check(t, err)
	return l
}

func TestListenConn(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		l, client := listen(t, tr), testbed.NewSide(t, tr.Config())
		ctx, cancel := context.WithCancel(client.Ctx)
		dialled, err := client.W.DialConn(ctx, l.Addr().String())
		cancel() // which must not touch the connection
		testbed.Check(t, err)
		accepted, err := l.Accept()
		testbed.Check(t, err)

		accepting := blocked(t, func() error {
			_, err := l.Accept()
			return err
		})
		testbed.Check(t, l.Close())
		testbed.Want(t, <-accepting, net.ErrClosed)
		testbed.Want(t, l.Close(), net.ErrClosed)
		if conn, err := l.Accept(); conn != nil || err == nil {
			t.Errorf("a closed listener gave %#v, %v", conn, err)
		}
		if conn, err := client.W.DialConn(ctx, l.Addr().String()); conn != nil || err == nil {
			t.Errorf("an ended context gave %#v, %v", conn, err)
		}
		end{client, dialled}.write(10, 1)
		end{client, accepted}.expect(10, 1)
	})
}

var global net.TCPAddr

func TestAddresses(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		for _, e := range []end{a, b} {
			for _, addr := range []net.Addr{e.LocalAddr(), e.RemoteAddr()} {
				if _, err := netip.ParseAddrPort(addr.String()); err != nil || addr.Network() == "" {
					t.Errorf("address %q of network %q: %v", addr, addr.Network(), err)
				}
				if tcp, ok := addr.(*net.TCPAddr); !ok || !tcp.IP.IsLoopback() {
					t.Errorf("the address is %#v", addr)
				}
				runtime.GC()
				if got := weft.EndpointOf(addr); got != e.E {
					t.Errorf("the endpoint of %v is %p, want %p", addr, got, e.E)
				}
			}
		}
		if a.LocalAddr().String() != b.RemoteAddr().String() || a.RemoteAddr().String() != b.LocalAddr().String() {
			t.Errorf("one side is %v to %v, the other %v to %v", a.LocalAddr(), a.RemoteAddr(), b.LocalAddr(), b.RemoteAddr())
		}
		lookalike := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(a.RemoteAddr().String()))
		for _, addr := range []net.Addr{nil, (*net.TCPAddr)(nil), &global, lookalike, listen(t, tr).Addr()} {
			if e := weft.EndpointOf(addr); e != nil {
				t.Errorf("%#v has an endpoint", addr)
			}
		}
	})
}
