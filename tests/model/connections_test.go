package model

// These operations make and end endpoints of their own, beside the links.

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// listenAnew opens a listener, and tells the other end of the link where.
func (a *actor) listenAnew(l link) *weft.Listener {
	listener, err := a.w.Listen(cmp.Or(a.Listen, "127.0.0.1:0"))
	testbed.Check(a, err)
	a.afterRound(func() { listener.Close() })
	a.say(l, []byte(listener.DialString()))
	return listener
}

func (a *actor) hearAddress(l link) string {
	addr, _ := a.hear(l)
	return string(addr)
}

// All that a stream has taken arrives before its end, however its writer closes.
var _ = addOperation("stream-end", 1, func(d *draft) {
	l, from, to := d.direction()
	if !d.calm() {
		return
	}
	size, halfClose := pick(d.Rand, d.size(), d.upTo(1<<20)), oneIn(d.Rand, 2)
	d.on(from, func(a *actor) {
		conn, err := a.w.DialConn(a.ctx, a.hearAddress(l))
		testbed.Check(a, err)
		_, err = conn.Write(testbed.Pattern(size, d.id))
		testbed.Check(a, err)
		if halfClose {
			testbed.Check(a, conn.(interface{ CloseWrite() error }).CloseWrite())
			if answer, err := io.ReadAll(conn); err != nil || string(answer) != "thanks" {
				a.Fatalf("the answer to a closed direction is %q, %v", answer, err)
			}
		}
		testbed.Check(a, conn.Close())
	})
	d.on(to, func(a *actor) {
		listener := a.listenAnew(l)
		a.dawdle()
		e, err := listener.Accept(a.ctx)
		testbed.Check(a, err)
		got, err := io.ReadAll(e.Conn())
		testbed.Check(a, err)
		if len(got) != size {
			a.Fatalf("a stream of %d bytes ended after %d", size, len(got))
		}
		testbed.CheckPattern(a, got, d.id)
		if halfClose {
			_, err = e.Conn().Write([]byte("thanks"))
			testbed.Check(a, err)
		}
		testbed.Check(a, e.Conn().Close())
	})
})

// Callers of Peer share one endpoint, and get another once it has ended. What
// arrived on the old one stays receivable. A closed listener refuses them.
var _ = addOperation("peer", 1, func(d *draft) {
	l, from, to := d.direction()
	if !d.calm() {
		return
	}
	lives := 1 + d.IntN(3)
	d.on(to, func(a *actor) {
		listener := a.listenAnew(l)
		for life := range lives {
			e, err := listener.Accept(a.ctx)
			testbed.Check(a, err)
			a.hear(l)
			testbed.Check(a, e.Send(a.ctx, a.tag(0), []byte{byte(life)}))
			if oneIn(a.Rand, 2) {
				testbed.Check(a, e.Close())
			} else {
				testbed.Check(a, e.Flush(a.ctx))
				e.Abort()
			}
		}
		testbed.Check(a, listener.Close())
		a.say(l, nil)
	})
	d.on(from, func(a *actor) {
		addr := a.hearAddress(l)
		for life := range lives {
			got := make([]*weft.Endpoint, 1+a.IntN(3))
			var callers sync.WaitGroup
			for i := range got {
				callers.Go(func() { got[i], _ = a.w.Peer(a.ctx, addr) })
			}
			callers.Wait()
			if got[0] == nil || len(slices.Compact(got)) != 1 {
				a.Fatalf("callers of Peer got no endpoint, or different ones")
			}
			a.say(l, nil)
			<-got[0].Done()
			var b [1]byte
			if _, err := got[0].Recv(a.ctx, a.tag(0), b[:]); err != nil || b[0] != byte(life) {
				a.Fatalf("an ended endpoint gave message %d and %v, want %d", b[0], err, life)
			}
			got[0].Abort()
		}
		a.hear(l)
		for range 2 {
			if _, err := a.w.Peer(a.ctx, addr); err == nil {
				a.Fatalf("Peer reached a closed listener")
			}
		}
	})
})

// A listener that closes ends the endpoints that nobody can know of, and loses no message.
var _ = addOperation("orphans", 1, func(d *draft) {
	l, from, to := d.direction()
	if !d.calm() {
		return
	}
	d.on(to, func(a *actor) {
		listener := a.listenAnew(l)
		a.hear(l)
		time.Sleep(5 * time.Millisecond) // A dial may return before its endpoint is in the backlog.
		testbed.Check(a, listener.Close())
		if _, err := listener.Accept(a.ctx); !errors.Is(err, weft.ErrClosed) {
			a.Fatalf("Accept on a closed listener gave %v", err)
		}
		status, err := a.w.Recv(a.ctx, weft.Match{Tag: a.tag(0)}, nil)
		testbed.Check(a, err)
		testbed.Check(a, status.From.Close())
	})
	d.on(from, func(a *actor) {
		addr := a.hearAddress(l)
		var silent, talker *weft.Endpoint
		for _, e := range []**weft.Endpoint{&silent, &talker} {
			var err error
			*e, err = a.w.Dial(a.ctx, addr)
			testbed.Check(a, err)
		}
		testbed.Check(a, talker.Send(a.ctx, a.tag(0), nil))
		testbed.Check(a, talker.Flush(a.ctx))
		a.say(l, nil)
		for _, e := range []*weft.Endpoint{silent, talker} {
			<-e.Done()
			e.Close()
		}
	})
})

// Nobody sees both Put and Flush succeed for a put that was refused, though another goroutine flushes too.
var _ = addOperation("refused-put", 1, func(d *draft) {
	if !d.calm() {
		return
	}
	size := 1 + d.size()
	d.on(d.IntN(nodes), func(a *actor) {
		server, addr := a.newServer()
		memory := make([]byte, size)
		region, err := server.Register(memory, weft.RemoteWrite)
		testbed.Check(a, err)
		e, err := a.w.Dial(a.ctx, addr)
		testbed.Check(a, err)
		defer e.Close()
		remote, err := e.Open(a.ctx, region.Key())
		testbed.Check(a, err)
		var others sync.WaitGroup
		for _, act := range []func() error{region.Close, func() error { return e.Flush(a.ctx) }} {
			pause := testbed.Spread(a.Rand, 300*time.Microsecond)
			others.Go(func() {
				time.Sleep(pause)
				testbed.Want(a, act(), nil, weft.ErrAccess)
			})
		}
		if err = remote.Put(a.ctx, 0, testbed.Pattern(size, d.id)); err == nil {
			a.dawdle()
			err = e.Flush(a.ctx)
		}
		others.Wait()
		testbed.Want(a, err, nil, weft.ErrAccess)
		if err == nil {
			testbed.CheckPattern(a, memory, d.id)
		}
	})
})
