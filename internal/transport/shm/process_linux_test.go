package shm

import (
	"context"
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// linkedRole declares a role that first connects to its parent.
func linkedRole(name string, run func(*rig.Parent, transport.Link) error) rig.Role {
	return rig.NewRole(name, func(parent *rig.Parent) error {
		conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: parent.Hear()})
		if err != nil {
			return err
		}
		link, err := Connect(context.Background(), conn, true, nil)
		if err != nil {
			return err
		}
		return run(parent, link)
	})
}

func spawn(t testing.TB, role rig.Role, o rig.Options) (transport.Link, *rig.Child) {
	t.Helper()
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@weft-test-" + rand.Text()})
	must(t, err)
	defer listener.Close()
	must(t, listener.SetDeadline(time.Now().Add(time.Minute)))
	child := role.Start(t, o)
	child.Say(listener.Addr())
	conn, err := listener.AcceptUnix()
	must(t, err)
	link, err := Connect(t.Context(), conn, false, nil)
	must(t, err)
	return link, child
}

var peerRole = linkedRole("peer", transporttest.Child)

func spawnPeer(t testing.TB) (transport.Link, *rig.Child) { return spawn(t, peerRole, rig.Options{}) }

func TestProcesses(t *testing.T) {
	rig.CheckLeaks(t)
	transporttest.RunProcesses(t, spawnPeer)
}

func BenchmarkLink(b *testing.B) { transporttest.Benchmark(b, spawnPeer) }
