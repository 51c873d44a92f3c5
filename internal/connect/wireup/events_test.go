package wireup

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
)

// A tripwire is a listener whose connections call trip once they have written a refusal.
type tripwire struct {
	net.Listener
	trip func()
}

type trippingConn struct {
	net.Conn
	trip func()
}

func (l tripwire) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return trippingConn{conn, l.trip}, err
}

func (c trippingConn) Write(b []byte) (int, error) {
	if bytes.Contains(b, []byte(reasonSecrets)) {
		defer c.trip()
	}
	return c.Conn.Write(b)
}

// A job ends as soon as one of its ranks has been refused, and the reason must still reach the log.
func TestRefusalIsLoggedThoughTheListenerClosesAtOnce(t *testing.T) {
	a, b := newNode(t, config.Settings{Secret: []byte("one")}), newNode(t, config.Settings{Secret: []byte("another")})
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	b.Node.serve(tripwire{ln, b.cancel}, func(Peer) (func(transport.Link), error) { return nil, ErrBusy }, nil)
	wantError(t, a.dialError(ln.Addr().String()), transport.ErrAuth, reasonSecrets)
	b.Close()
	if log := b.lines.String(); !strings.Contains(log, `level=WARN msg="handshake failed"`) {
		t.Fatalf("no warning in:\n%s", log)
	}
}
