// Package sniff shares one listener between two protocols, by the first bytes
// that each client sends.
package sniff

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// A Verdict says whose a connection is.
type Verdict int

// The verdicts. A client that leaves it Undecided for too long is Other. If it was
// silent until then, and its first bytes are Ours, it is taken back: whoever has
// accepted it as Other finds it closed.
const (
	Undecided Verdict = iota
	Ours
	Other
)

// MaxPrefix is the most that a Rule's Judge is shown: one TLS record.
const MaxPrefix = 5 + 16<<10

// A Rule tells the two protocols apart.
type Rule struct {
	Judge    func(prefix []byte) Verdict // prefix is never empty
	Patience time.Duration               // for a client that may be waiting for the server to speak
	Pending  int                         // most connections that have not been accepted from either side
}

// Split divides the connections of l, from which nothing has been consumed, between
// two listeners. Closing either closes both, l, and the connections not yet accepted.
// The errors of l's Accept go to other.
func Split(l net.Listener, rule Rule) (ours, other net.Listener) {
	s := &splitter{Listener: l, rule: rule, room: make(chan struct{}, rule.Pending)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.ours, s.other = side{s, make(chan accepted)}, side{s, make(chan accepted)}
	go s.acceptAll()
	return s.ours, s.other
}

type splitter struct {
	net.Listener
	rule        Rule
	room        chan struct{} // holds a token for each pending connection
	ours, other side

	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

// A side is one of the two listeners.
type side struct {
	*splitter
	next chan accepted
}

func (s side) Accept() (net.Conn, error) {
	select {
	case a := <-s.next:
		return a.conn, a.err
	case <-s.ctx.Done():
		return nil, s.closed("accept")
	}
}

func (s *splitter) closed(op string) error {
	return &net.OpError{Op: op, Net: s.Addr().Network(), Addr: s.Addr(), Err: net.ErrClosed}
}

func (s *splitter) Close() error {
	err := s.closed("close")
	s.closing.Do(func() {
		s.cancel()
		err = s.Listener.Close()
	})
	return err
}

func (s side) offer(a accepted) {
	select {
	case s.next <- a:
	case <-s.ctx.Done():
		if a.conn != nil {
			_ = a.conn.Close()
		}
	}
}

func (s *splitter) acceptAll() {
	for s.ctx.Err() == nil {
		select {
		case s.room <- struct{}{}: // Until then, newcomers wait in the kernel's backlog.
		case <-s.ctx.Done():
			return
		}
		switch conn, err := s.Accept(); {
		case err == nil:
			go s.route(conn)
		case errors.Is(err, net.ErrClosed):
			s.cancel()
		default:
			s.other.offer(accepted{err: err}) // The caller decides whether and when to go on.
			<-s.room
		}
	}
}

func (s *splitter) route(conn net.Conn) {
	defer func() { <-s.room }()
	stop := context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	judged, verdict := look(conn, s.rule, func(late net.Conn) { s.ours.offer(accepted{conn: late}) })
	stop()
	if verdict == Ours {
		s.ours.offer(accepted{conn: judged})
	} else {
		s.other.offer(accepted{conn: judged})
	}
}
