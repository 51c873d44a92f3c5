// Package witness lets a peer ask a process itself whether it still has an endpoint.
//
// The address that an endpoint was dialled at cannot say so. It may be a proxy's, its
// listener may have closed, and a dialler has none. So a process keeps a port of its own
// open, a witness, for as long as it has endpoints that may need new lanes.
//
//	question  | name (16) |
//	answer    | "weft" | Answer |
//	entry     | 1 |, after which the connection is the endpoint's to deal with
package witness

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/base/sockets"
)

const (
	magic        = "weft"
	patience     = 2 * time.Second
	maxQuestions = 64 // at once, for each port
)

// A Name stands for one side of an endpoint. Only its peer knows it.
type Name [16]byte

// An Answer says what has become of a name.
type Answer byte

// The answers.
const (
	Unknown  Answer = iota // the process has no such endpoint
	Present                // it has
	Unlisted               // it has, and the listener that accepted it has closed
)

// A Subject is the side of an endpoint that a name stands for.
type Subject interface {
	Answer() Answer
	// Enter takes over a connection of somebody who knows the name, and who has yet to authenticate.
	Enter(net.Conn)
}

// A Set is the witnesses of one worker. Its zero value is empty.
type Set struct {
	mu       sync.Mutex
	subjects map[Name]Subject
	ports    map[netip.Addr]uint16
	ctx      context.Context // ends with the last subject
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Add has the witnesses answer for a subject.
func (s *Set) Add(name Name, subject Subject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.subjects) == 0 {
		s.subjects, s.ports = make(map[Name]Subject), make(map[netip.Addr]uint16)
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	s.subjects[name] = subject
}

// Remove follows Add, and closes the witnesses after the last subject. It does not block.
func (s *Set) Remove(name Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.subjects, name)
	if len(s.subjects) == 0 {
		s.cancel()
	}
}

// Wait returns once the witnesses of a set without subjects have closed.
func (s *Set) Wait() { s.running.Wait() }

// Open returns the port of the witness at a local address, which it opens if need be.
func (s *Set) Open(addr netip.Addr) (port uint16, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.subjects) == 0 {
		return 0, net.ErrClosed
	}
	if port, ok := s.ports[addr]; ok {
		return port, nil
	}
	ctx, lc := s.ctx, net.ListenConfig{KeepAlive: -1}
	lc.SetMultipathTCP(false)
	ln, err := lc.Listen(ctx, "tcp", netip.AddrPortFrom(addr, 0).String())
	if err != nil {
		return 0, err
	}
	sockets.Mark(ln)
	bound, _ := ln.Addr().(*net.TCPAddr)
	s.ports[addr] = bound.AddrPort().Port()
	s.running.Go(func() {
		<-ctx.Done()
		_ = ln.Close()
	})
	s.running.Go(func() { s.answerAll(ctx, ln) })
	return s.ports[addr], nil
}

func (s *Set) answerAll(ctx context.Context, ln net.Listener) {
	busy := make(chan struct{}, maxQuestions)
	for ctx.Err() == nil {
		conn, err := ln.Accept()
		if err != nil { // It is closed, or out of descriptors for now.
			select {
			case <-time.After(100 * time.Millisecond):
			case <-ctx.Done():
			}
			continue
		}
		busy <- struct{}{}
		s.running.Go(func() {
			defer func() { <-busy }()
			if subject := s.answer(ctx, conn); subject != nil {
				subject.Enter(conn)
			} else {
				_ = conn.Close()
			}
		})
	}
}

// answer returns the subject that the asker wants to enter, if any.
func (s *Set) answer(ctx context.Context, conn net.Conn) Subject {
	defer limit(ctx, conn)()
	var name Name
	if _, err := io.ReadFull(conn, name[:]); err != nil {
		return nil
	}
	s.mu.Lock()
	subject, answer := s.subjects[name], Unknown
	s.mu.Unlock()
	if subject != nil {
		answer = subject.Answer()
	}
	if _, err := conn.Write(append([]byte(magic), byte(answer))); err != nil || subject == nil {
		return nil
	}
	if _, err := io.ReadFull(conn, name[:1]); err != nil {
		return nil
	}
	return subject
}

// limit ends conn with ctx, or after patience, until it is lifted.
func limit(ctx context.Context, conn net.Conn) (lift func()) {
	sockets.Mark(conn)
	_ = conn.SetDeadline(time.Now().Add(patience))
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.SetDeadline(time.Time{})
	}
}

// Ask puts the question to the other end of conn. The caller then closes it, or calls Enter.
func Ask(ctx context.Context, conn net.Conn, name Name) (Answer, error) {
	defer limit(ctx, conn)()
	if _, err := conn.Write(name[:]); err != nil {
		return Unknown, err
	}
	var reply [len(magic) + 1]byte
	if _, err := io.ReadFull(conn, reply[:]); err != nil {
		return Unknown, err
	}
	answer := Answer(reply[len(magic)])
	if string(reply[:len(magic)]) != magic || answer > Unlisted {
		return Unknown, errors.New("something other than a witness answers")
	}
	return answer, nil
}

// Enter follows an Ask, and has the connection handed to the subject.
func Enter(conn net.Conn) error {
	_, err := conn.Write([]byte{1})
	return err
}
