package connect

import (
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A jammable listener's connections cannot write or close while jam is locked.
type jammable struct {
	net.Listener
	jam *sync.RWMutex
}

type jammableConn struct {
	net.Conn
	jam *sync.RWMutex
}

func (l jammable) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return jammableConn{c, l.jam}, nil
}

func (c jammableConn) Write(b []byte) (int, error) {
	c.jam.RLock()
	defer c.jam.RUnlock()
	return c.Conn.Write(b)
}

func (c jammableConn) Close() error {
	c.jam.RLock()
	defer c.jam.RUnlock()
	return c.Conn.Close()
}

func TestEndingAStuckPeerHoldsUpNobody(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.TCP, testbed.TLS}, func(t *testing.T, tr testbed.Transport) {
		cfg := tr.Config()
		cfg.Shards = 1
		server, client := newServer(t, cfg), newNode(t, cfg)
		a, b := client.connect(server, server.addr())

		inner, err := net.Listen("tcp", "127.0.0.1:0")
		testbed.Check(t, err)
		var jam sync.RWMutex
		l := server.W.Upgrade(jammable{inner, &jam})
		_, err = client.W.DialConn(client.Ctx, l.Addr().String())
		testbed.Check(t, err)
		stuck, err := l.Accept()
		testbed.Check(t, err)

		jam.Lock()
		defer jam.Unlock()
		_, err = stuck.Write([]byte("never leaves"))
		testbed.Check(t, err)
		aborted := make(chan struct{})
		go func() {
			weft.EndpointOf(stuck.RemoteAddr()).Abort()
			close(aborted)
		}()
		server.Await(aborted)
		pingPong(a, b)
	})
}

func TestTLSTakesNoGoroutines(t *testing.T) {
	rig.NeedLinux(t)
	const peers = 40
	cfg := testbed.TLS.Config()
	cfg.Shards = 1
	server, client := newServer(t, cfg), newNode(t, cfg)
	before := runtime.NumGoroutine()
	for range peers {
		client.connect(server, server.addr())
	}
	if !rig.Eventually(testbed.Patience, func() bool { return runtime.NumGoroutine() < before+peers/2 }) {
		t.Errorf("%d goroutines for %d peers", runtime.NumGoroutine()-before, peers)
	}
}
