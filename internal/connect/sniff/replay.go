package sniff

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// readAhead judges a connection that cannot be peeked at. It sets no deadline,
// from which some connections never recover, and leaves its last read running.
func readAhead(conn net.Conn, rule Rule, late func(net.Conn)) (net.Conn, Verdict) {
	r := &replay{Conn: conn}
	limit := time.NewTimer(rule.Patience)
	defer limit.Stop()
	for {
		reading := make(chan chunk, 1)
		r.reading = reading
		go func(buf []byte) {
			n, err := conn.Read(buf)
			reading <- chunk{buf[:n], err}
		}(make([]byte, min(2048, MaxPrefix-len(r.ahead))))
		select {
		case <-limit.C:
			if len(r.ahead) == 0 {
				return watchReplay(r, rule, late), Undecided
			}
			return r, Undecided
		case c := <-reading:
			r.take(c)
		}
		verdict := Undecided
		if len(r.ahead) > 0 {
			verdict = rule.Judge(r.ahead)
		}
		if verdict != Undecided || r.err != nil || len(r.ahead) == MaxPrefix {
			return r, verdict
		}
	}
}

type chunk struct {
	data []byte
	err  error
}

// A replay is a connection that first gives what was read ahead.
type replay struct {
	net.Conn
	mu      sync.Mutex
	ahead   []byte
	err     error      // that followed ahead
	reading chan chunk // the read that follows those, if it is still running
}

func (r *replay) take(c chunk) { r.ahead, r.err, r.reading = append(r.ahead, c.data...), c.err, nil }

func (r *replay) Read(b []byte) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ahead) == 0 && r.reading != nil && len(b) > 0 {
		r.take(<-r.reading) // The connection's deadlines and Close end that read too.
	}
	switch {
	case len(r.ahead) > 0:
		n = copy(b, r.ahead)
		r.ahead = r.ahead[n:]
	case r.err != nil:
		err, r.err = r.err, nil
	case r.reading == nil:
		return r.Conn.Read(b)
	}
	return n, err
}

// CloseWrite is passed on, since servers look for it to end a reply in good order.
func (r *replay) CloseWrite() error {
	if c, ok := r.Conn.(interface{ CloseWrite() error }); ok {
		return c.CloseWrite()
	}
	return errors.ErrUnsupported
}

// A loan is a silent connection that has been given away, and that is taken back
// if its first bytes turn out to be ours. It then acts as if it were closed.
type loan struct {
	*replay
	takenBack atomic.Bool
}

func watchReplay(r *replay, rule Rule, late func(net.Conn)) *loan {
	l, first, judged := &loan{replay: r}, r.reading, make(chan chunk, 1)
	r.reading = judged
	go func() {
		c := <-first
		if len(c.data) == 0 || rule.Judge(c.data) != Ours {
			judged <- c
			return
		}
		l.takenBack.Store(true)
		judged <- chunk{err: net.ErrClosed}
		late(&replay{Conn: r.Conn, ahead: c.data, err: c.err})
	}()
	return l
}

// use calls f, unless the connection has been taken back.
func (l *loan) use(f func() error) error {
	if l.takenBack.Load() {
		return net.ErrClosed
	}
	return f()
}

func (l *loan) Read(b []byte) (int, error) {
	if l.takenBack.Load() {
		return 0, net.ErrClosed
	}
	return l.replay.Read(b)
}

func (l *loan) Write(b []byte) (int, error) {
	if l.takenBack.Load() {
		return 0, net.ErrClosed
	}
	return l.replay.Write(b)
}

func (l *loan) Close() error      { return l.use(l.replay.Close) }
func (l *loan) CloseWrite() error { return l.use(l.replay.CloseWrite) }

func (l *loan) SetDeadline(t time.Time) error {
	return l.use(func() error { return l.replay.SetDeadline(t) })
}

func (l *loan) SetReadDeadline(t time.Time) error {
	return l.use(func() error { return l.replay.SetReadDeadline(t) })
}

func (l *loan) SetWriteDeadline(t time.Time) error {
	return l.use(func() error { return l.replay.SetWriteDeadline(t) })
}
