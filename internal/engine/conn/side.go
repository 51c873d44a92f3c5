package conn

import (
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Role says what a link beside an endpoint's own is for.
type Role uint8

// An endpoint whose link has no RDMA opens another for device atomics, one each way.
const (
	OwnAtomics Role = iota
	PeerAtomics
)

// A Side is a link that carries no frames.
type Side struct {
	link transport.Link
	main *Conn
	role Role
	task list.Node[progress.Task]
}

// StartSide serves link beside c. It owns the link even if it fails.
func (c *Conn) StartSide(link transport.Link, role Role) (*Side, error) {
	s := &Side{link: link, main: c, role: role}
	err := c.Usable()
	if err == nil {
		err = link.Start(&c.Loop.Set, s)
	}
	if err != nil {
		s.Retire()
		return nil, err
	}
	return s, nil
}

// Discard closes a link that was never started, once the current poll has ended.
func (c *Conn) Discard(link transport.Link) { (&Side{link: link, main: c}).Retire() }

// RDMA returns the link's device.
func (s *Side) RDMA() transport.RDMA { return s.link.RDMA() }

// Close frees the link of a Side that may be nil. It must not be called during a poll.
func (s *Side) Close() {
	if s != nil {
		s.link.Close()
	}
}

// Retire is Close once the current poll has ended.
func (s *Side) Retire() {
	if s != nil {
		s.main.Loop.Schedule(&s.task, s)
	}
}

// Step implements [progress.Task].
func (s *Side) Step(int) bool {
	s.Close()
	return false
}

// Receive implements [transport.Receiver].
func (s *Side) Receive(transport.Header, []byte) bool { return true }

// Place implements [transport.Receiver].
func (s *Side) Place(transport.Header, int) []byte { return nil }

// Writable implements [transport.Receiver].
func (s *Side) Writable() { s.main.Schedule() }

// Fail implements [transport.Receiver]. It leaves it to the peer to notice that its own link has broken.
func (s *Side) Fail(err error) {
	if s.role == OwnAtomics && s.main.err == nil {
		s.main.Owner.Fail(err)
	}
}
