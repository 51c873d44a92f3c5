package tcp

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// The kinds of stream.
const (
	kindSocket = "socket"
	kindPump   = "pump"
	kindTLS    = "tls"
)

func linkOf(kind string, conn net.Conn, server bool) (_ transport.Link, err error) {
	switch {
	case kind == kindTLS:
		if conn, err = handshake(conn, server, new(tls.Config)); err != nil {
			return nil, err
		}
	case kind == kindPump && !server:
		conn = wrapped{conn}
	}
	return New(conn)
}

var peerRole = rig.NewRole("peer", func(parent *rig.Parent) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	parent.Say(listener.Addr())
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	link, err := linkOf(parent.Args[0], conn, true)
	if err != nil {
		return err
	}
	return transporttest.Child(parent, link)
})

func spawner(kind string) transporttest.Spawn {
	return func(t testing.TB) (transport.Link, *rig.Child) {
		child := peerRole.Start(t, rig.Options{Args: []string{kind}})
		conn, err := net.Dial("tcp", child.Hear())
		must(t, err)
		link, err := linkOf(kind, conn, false)
		must(t, err)
		return link, child
	}
}

func TestProcesses(t *testing.T) {
	rig.CheckLeaks(t)
	for _, kind := range []string{kindSocket, kindPump, kindTLS} {
		t.Run(kind, func(t *testing.T) { transporttest.RunProcesses(t, spawner(kind)) })
	}
}

func BenchmarkLink(b *testing.B)    { transporttest.Benchmark(b, spawner(kindSocket)) }
func BenchmarkTLSLink(b *testing.B) { transporttest.Benchmark(b, spawner(kindTLS)) }
