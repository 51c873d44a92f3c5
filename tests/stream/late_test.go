package stream

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// delayingRelay connects each client to addr at once, and passes its bytes on only after a delay.
func delayingRelay(t *testing.T, addr string, delays ...time.Duration) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Check(t, err)
	t.Cleanup(func() { l.Close() })
	pass := func(to, from net.Conn) {
		// Between bare sockets Copy would use pipes, whose descriptors it keeps for later.
		_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // Either end may reset the connection.
		to.Close()
	}
	go func() {
		for i := 0; ; i++ {
			front, err := l.Accept()
			if err != nil {
				return
			}
			back, err := net.Dial("tcp", addr)
			if err != nil {
				front.Close()
				continue
			}
			go pass(front, back)
			time.AfterFunc(delays[min(i, len(delays)-1)], func() { pass(back, front) })
		}
	}()
	return l.Addr().String()
}

// opaqueListener hides that its connections are sockets.
type opaqueListener struct{ net.Listener }

func (l opaqueListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return struct{ net.Conn }{c}, nil
}

// echoFrames is a service that takes any four bytes for a length, and waits for that much.
func echoFrames(c net.Conn) {
	var length uint32
	for binary.Read(c, binary.BigEndian, &length) == nil {
		if frame, err := io.ReadAll(io.LimitReader(c, int64(length))); err == nil {
			_, _ = c.Write(frame) // The next read fails too.
		}
	}
}

func TestLateHelloOnAnUpgradedPort(t *testing.T) {
	const late = 700 * time.Millisecond
	rig.CheckLeaks(t)
	var all sync.WaitGroup
	defer all.Wait()
	for name, c := range map[string]struct {
		tr      testbed.Transport
		opaque  bool
		delays  []time.Duration
		prelude func(net.Conn) // what the service does first with a plain client
	}{
		"plain":            {tr: testbed.TCP, delays: []time.Duration{late}},
		"TLS":              {tr: testbed.TLS, delays: []time.Duration{late}},
		"wrapped listener": {tr: testbed.TCP, delays: []time.Duration{late}, opaque: true},
		"the service speaks first": {tr: testbed.TCP, delays: []time.Duration{late, 0}, prelude: func(c net.Conn) {
			_, _ = io.WriteString(c, "220 ready for mail\r\n")
		}},
		"the service's first read times out": {tr: testbed.TCP, delays: []time.Duration{late, 0}, prelude: func(c net.Conn) {
			_ = c.SetReadDeadline(time.Now().Add(time.Millisecond))
			_, _ = c.Read(make([]byte, 1))
			_ = c.SetReadDeadline(time.Time{})
		}},
	} {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				inner, err := net.Listen("tcp", "127.0.0.1:0")
				testbed.Check(t, err)
				if c.opaque {
					inner = opaqueListener{inner}
				}
				l := testbed.NewSide(t, c.tr.Config()).W.Upgrade(inner)
				go func() {
					for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
						go func() {
							defer conn.Close()
							if _, plain := conn.(*net.TCPConn); plain && c.prelude != nil {
								c.prelude(conn)
							}
							echoFrames(conn)
						}()
					}
				}()
				client := testbed.NewSide(t, c.tr.Config())
				ctx, cancel := context.WithTimeout(client.Ctx, 15*time.Second)
				defer cancel()
				conn, err := client.W.DialConn(ctx, delayingRelay(t, l.Addr().String(), c.delays...))
				testbed.Check(t, err)
				testbed.Check(t, binary.Write(conn, binary.BigEndian, uint32(100)))
				end{client, conn}.write(100, 1)
				end{client, conn}.expect(100, 1)
			})
		})
	}
}
