package weft

import (
	"context"
	"errors"
	"net"
	"sync"
)

// Upgrade returns a listener that yields a weft stream for each weft dialler of l
// that asks for one, with [Worker.DialConn] or [Endpoint.Conn]. Other weft diallers
// reach only the worker's handlers, receives and regions.
//
// Any other client arrives as its plain connection, with nothing consumed. One that
// waits for the server to speak first is known by its silence, after half a second.
// If it then turns out to be a weft dialler, the server finds its connection closed.
// Plain clients are not authenticated, just as before, and [EndpointOf] returns nil
// for their addresses.
//
// Closing the result closes l, and so does closing the worker. Beyond loopback,
// weft diallers are refused unless the worker's [Config] protects it as Listen demands.
func (w *Worker) Upgrade(l net.Listener) net.Listener {
	u := &upgraded{addr: l.Addr(), next: make(chan arrival)}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	streams, plain, err := w.w.Upgrade(l)
	if err != nil { // the worker is closed
		u.streams = l
		_ = u.Close()
		return u
	}
	u.streams = connListener{&Listener{streams}}
	u.forwarding.Go(func() { u.forward(u.streams) })
	u.forwarding.Go(func() { u.forward(plain) })
	return u
}

// An upgraded listener merges two, which close together.
type upgraded struct {
	addr    net.Addr
	streams net.Listener
	next    chan arrival
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.Once

	forwarding sync.WaitGroup // Each of the two may hold a connection.
}

type arrival struct {
	conn net.Conn
	err  error
}

func (u *upgraded) forward(from net.Listener) {
	for {
		c, err := from.Accept()
		if errors.Is(err, net.ErrClosed) {
			_ = u.stop() // in case it was the inner listener or the worker that closed
			return
		}
		select {
		case u.next <- arrival{c, err}:
		case <-u.ctx.Done():
			if stream, ok := c.(*conn); ok {
				stream.e.Abort()
			} else if c != nil {
				_ = c.Close()
			}
			return
		}
	}
}

func (u *upgraded) Accept() (net.Conn, error) {
	select {
	case a := <-u.next:
		return a.conn, a.err
	case <-u.ctx.Done():
		return nil, listenerError("accept", u, ErrClosed)
	}
}

func (u *upgraded) Addr() net.Addr { return u.addr }

func (u *upgraded) Close() error {
	defer u.forwarding.Wait()
	return u.stop()
}

func (u *upgraded) stop() error {
	err := listenerError("close", u, ErrClosed)
	u.closing.Do(func() {
		u.cancel()
		err = u.streams.Close()
	})
	return err
}
