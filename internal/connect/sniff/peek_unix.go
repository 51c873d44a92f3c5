//go:build unix

package sniff

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// look judges conn, and returns a connection that still has all its bytes. A
// socket is returned itself, so that it keeps its type and its fast paths.
func look(conn net.Conn, rule Rule, late func(net.Conn)) (net.Conn, Verdict) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return readAhead(conn, rule, late)
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn, Other
	}
	p := &peeker{conn: tcp, raw: raw, judge: rule.Judge, buf: make([]byte, 64)}
	_ = conn.SetReadDeadline(time.Now().Add(rule.Patience))
	if raw.Read(p.peek) != nil {
		// This process may have been too busy to look in time.
		_ = raw.Control(func(fd uintptr) { p.peek(fd) })
	}
	_ = conn.SetReadDeadline(time.Time{})
	verdict := p.verdict
	if !p.heard {
		p.watch(late)
	}
	return conn, verdict
}

// A peeker judges a socket by what waits to be read.
type peeker struct {
	conn    *net.TCPConn
	raw     syscall.RawConn
	judge   func([]byte) Verdict
	buf     []byte
	heard   bool // bytes have come, or the connection's end
	verdict Verdict
}

// peek reports whether there is nothing more to wait for.
func (p *peeker) peek(fd uintptr) (done bool) {
	for {
		n, _, err := unix.Recvfrom(int(fd), p.buf, unix.MSG_PEEK)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return false
		}
		if p.heard = true; err != nil || n == 0 {
			return true
		}
		if p.verdict = p.judge(p.buf[:n]); p.verdict != Undecided || n == MaxPrefix {
			return true
		}
		if n < len(p.buf) {
			return false
		}
		p.buf = slices.Grow(p.buf, 3*n)[:min(4*n, MaxPrefix)]
	}
}

// watch goes on looking at a silent connection that is about to be given away.
// Package net lets one goroutine read a socket at a time, so the new owner's Read
// waits behind this look. The owner's deadline or Close ends both.
func (p *peeker) watch(late func(net.Conn)) {
	reading := make(chan struct{})
	begun := sync.OnceFunc(func() { close(reading) })
	go func() {
		var taken net.Conn
		_ = p.raw.Read(func(fd uintptr) bool {
			begun()
			if p.peek(fd); p.verdict == Ours {
				taken = p.takeBack()
			}
			return p.heard
		})
		if begun(); taken != nil {
			late(taken)
		}
	}()
	<-reading
}

// takeBack returns a second connection for the socket, and closes the first. It
// runs within a read, and returns nil if the process has no descriptors left.
func (p *peeker) takeBack() net.Conn {
	file, err := p.conn.File()
	if err != nil {
		return nil
	}
	defer file.Close()
	second, _ := net.FileConn(file)
	// Close waits for this read, but first turns away those that wait behind it.
	go p.conn.Close()
	for p.raw.Control(func(uintptr) {}) == nil {
		runtime.Gosched()
	}
	return second
}
