package tcp

import (
	"net"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// dial makes a link of either kind of stream.
func dial(address string, pumped bool) (transport.Link, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	if pumped {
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
	link, err := New(conn)
	if err != nil {
		return err
	}
	return transporttest.Child(parent, link)
})

func spawner(pumped bool) transporttest.Spawn {
	return func(t testing.TB) (transport.Link, *rig.Child) {
		child := peerRole.Start(t, rig.Options{})
		link, err := dial(child.Hear(), pumped)
		must(t, err)
		return link, child
	}
}

func TestProcesses(t *testing.T) {
	rig.CheckLeaks(t)
	t.Run("socket", func(t *testing.T) { transporttest.RunProcesses(t, spawner(false)) })
	t.Run("pump", func(t *testing.T) { transporttest.RunProcesses(t, spawner(true)) })
}

func BenchmarkLink(b *testing.B) { transporttest.Benchmark(b, spawner(false)) }
