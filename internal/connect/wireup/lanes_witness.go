package wireup

// A listener cannot redial, so after a reset it could not tell a dialler that
// has died from one that will be back. A dialler with Reconnect therefore keeps a
// port open, its witness, which says only whether it still has a session:
//
//	question  | session (16) |
//	answer    | 1 if it has the session, or 0 |

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

const (
	witnessPatience = 2 * time.Second
	maxQuestions    = 64 // at once, for each witness
)

// witnessFor returns the encoded address of the witness beside a connection's
// local address, or nil if none is needed or can be had.
func (s *session) witnessFor(local net.Addr) []byte {
	if !s.agreed.reconnect {
		return nil
	}
	addr := ipOf(local)
	port, err := s.node.witnessAt(addr)
	if err != nil {
		s.node.log.Debug("the peer will learn of this process's end only by its PeerTimeout", "reason", err)
		return nil
	}
	return appendAddrPort(nil, netip.AddrPortFrom(addr, port))
}

// witnessAt opens the node's witness for an address on first use.
func (n *Node) witnessAt(addr netip.Addr) (port uint16, err error) {
	l := &n.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if port, ok := l.witnesses[addr]; ok {
		return port, nil
	}
	lc := net.ListenConfig{KeepAlive: -1}
	lc.SetMultipathTCP(false)
	ln, err := lc.Listen(n.ctx, "tcp", netip.AddrPortFrom(addr, 0).String())
	if err != nil {
		return 0, err
	}
	if l.witnesses == nil {
		l.witnesses = make(map[netip.Addr]uint16)
	}
	l.witnesses[addr] = uint16(ln.Addr().(*net.TCPAddr).Port)
	n.running.Go(func() {
		<-n.ctx.Done()
		_ = ln.Close()
	})
	n.running.Go(func() { n.answerAll(ln) })
	return l.witnesses[addr], nil
}

func (n *Node) answerAll(ln net.Listener) {
	busy := make(chan struct{}, maxQuestions)
	for n.ctx.Err() == nil {
		conn, err := ln.Accept()
		if err != nil { // closed, or out of descriptors for now
			select {
			case <-time.After(100 * time.Millisecond):
			case <-n.ctx.Done():
			}
			continue
		}
		busy <- struct{}{}
		n.running.Go(func() {
			defer func() { <-busy }()
			defer limitConn(n.ctx, conn)()
			name := sessionName{dialler: true}
			if _, err := io.ReadFull(conn, name.id[:]); err != nil {
				return
			}
			_, _ = conn.Write([]byte{byte(count(n.lanes.find(name) != nil))}) // after an error it is asked again
		})
	}
}

// limitConn ends conn with ctx, after witnessPatience, or when done is called.
func limitConn(ctx context.Context, conn net.Conn) (done func()) {
	_ = conn.SetDeadline(time.Now().Add(witnessPatience))
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.Close()
	}
}

// checkWitness adopts a slot's witness if it answers now, since otherwise a
// firewall's refusal would later pass for the dialler's death. It asks only at
// the address that the dialler has connected from.
func (s *session) checkWitness(slot int, encoded []byte, from net.Addr) {
	if !s.agreed.reconnect || len(encoded) < addrPortLen {
		return
	}
	at := parseAddrPort(encoded)
	if at == s.witnessOf(slot) {
		return
	}
	err := errors.New("its address is translated")
	if at.Addr() == ipOf(from) {
		err = s.question(at)
	}
	if err != nil {
		s.node.log.Debug("the peer's end will be noticed only after PeerTimeout", "peer", from, "reason", err)
		at = netip.AddrPort{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.witnesses[slot] = at
}

func (s *session) witnessOf(slot int) netip.AddrPort {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.witnesses[slot]
}

// askWitness is a listener's probe.
func (s *session) askWitness(slot int) error {
	if at := s.witnessOf(slot); at.IsValid() {
		return s.question(at)
	}
	return errors.New("the dialler has no witness")
}

// question returns nil if the peer answers at an address, and has the session.
func (s *session) question(at netip.AddrPort) error {
	dialer := net.Dialer{KeepAlive: -1, Timeout: laneConnect}
	conn, err := dialer.DialContext(s.ctx, "tcp", at.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		err = fmt.Errorf("%w: %w", errGone, err)
	}
	if err != nil {
		return err
	}
	defer limitConn(s.ctx, conn)()
	if _, err := conn.Write(s.name.id[:]); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return err
	}
	if answer[0] != 1 {
		return errGone
	}
	return nil
}
