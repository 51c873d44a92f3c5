package software

import (
	"context"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	plain    = "plain"
	patience = 30 * time.Second
)

var check = testbed.Check

// A host is all that the software sees of the network.
type host struct {
	listen func(addr string) (net.Listener, error)
	dial   func(ctx context.Context, addr string) (net.Conn, error)
	close  func() error
}

func openHost(network string) (host, error) {
	if network == plain {
		return host{
			listen: func(addr string) (net.Listener, error) { return net.Listen("tcp", addr) },
			dial: func(ctx context.Context, addr string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", addr)
			},
			close: func() error { return nil },
		}, nil
	}
	w, err := weft.NewWorker(weft.Config{Transports: []string{network}})
	return host{w.ListenConn, w.DialConn, w.Close}, err
}

func newHost(t *testing.T, network string) host {
	h, err := openHost(network)
	check(t, err)
	t.Cleanup(func() { _ = h.close() }) // A test may have killed the peer.
	return h
}

func (h host) listener(t *testing.T) net.Listener {
	l, err := h.listen("127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func (h host) dialContext(ctx context.Context, _, addr string) (net.Conn, error) {
	return h.dial(ctx, addr)
}

func forEachNetwork(t *testing.T, f func(t *testing.T, network string)) {
	for _, network := range []string{plain, "shm", "tcp"} {
		if network != "shm" || runtime.GOOS == "linux" {
			t.Run(network, func(t *testing.T) { f(t, network) })
		}
	}
}

// newServer declares a server that runs in a process of its own, until it is told "stop".
func newServer(name string, serve func(net.Listener) error) server {
	return server{rig.NewRole(name, func(p *rig.Parent) error {
		h, err := openHost(p.Args[0])
		if err != nil {
			return err
		}
		l, err := h.listen(p.Args[1])
		if err != nil {
			return err
		}
		go func() { _ = serve(l) }() // Its clients tell how it fares.
		p.Say(l.Addr())
		p.Hear()
		return h.close()
	})}
}

type server struct{ role rig.Role }

func (s server) start(t *testing.T, network, addr string) (*rig.Child, string) {
	child := s.role.Start(t, rig.Options{Args: []string{network, addr}})
	return child, child.Hear()
}

// forEachEnd runs f with each way in which a server's process can end.
func forEachEnd(t *testing.T, f func(t *testing.T, network string, end func(*rig.Child))) {
	for name, end := range map[string]func(*rig.Child){
		"killed":  (*rig.Child).Kill,
		"stopped": func(c *rig.Child) { c.Say("stop"); c.Wait() },
	} {
		t.Run(name, func(t *testing.T) {
			forEachNetwork(t, func(t *testing.T, network string) { f(t, network, end) })
		})
	}
}
