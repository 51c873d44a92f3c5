//go:build !weftsim

package poll

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Go asks its netpoller only when a processor has nothing else to run, or every
// 10 ms. So a set that is armed could wait that long beside one that is busy. An
// epoll descriptor over all sets of the process lets the busy one ask instead.
var neighbours neighbourhood

type neighbourhood struct {
	several atomic.Bool

	mu     sync.Mutex
	sets   map[int32]*Set // by outer descriptor
	fd     int            // valid while there are several, unless negative
	events [16]event
}

func (n *neighbourhood) add(s *Set) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sets == nil {
		n.sets = make(map[int32]*Set)
	}
	n.sets[int32(s.sys.outerFD)] = s
	switch {
	case len(n.sets) == 2:
		n.fd, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC) // without it, sets are only woken later
		n.several.Store(true)
		for _, each := range n.sets {
			n.control(unix.EPOLL_CTL_ADD, each)
		}
	case len(n.sets) > 2:
		n.control(unix.EPOLL_CTL_ADD, s)
	}
}

func (n *neighbourhood) control(op int, s *Set) {
	_ = unix.EpollCtl(n.fd, op, s.sys.outerFD, &event{Events: unix.EPOLLIN, Fd: int32(s.sys.outerFD)})
}

func (n *neighbourhood) remove(s *Set) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sets[int32(s.sys.outerFD)] != s {
		return
	}
	delete(n.sets, int32(s.sys.outerFD))
	switch {
	case len(n.sets) == 1:
		n.several.Store(false)
		_ = unix.Close(n.fd)
	case len(n.sets) > 1:
		n.control(unix.EPOLL_CTL_DEL, s)
	}
}

// WakeNeighbours ends the Wait of each set of this process that has work, and
// reports whether there was any. The caller should then yield its processor.
func WakeNeighbours() bool {
	n := &neighbours
	if !n.several.Load() || !n.mu.TryLock() {
		return false
	}
	defer n.mu.Unlock()
	if len(n.sets) < 2 {
		return false
	}
	ready := epollNow(n.fd, n.events[:])
	for _, ev := range ready {
		n.sets[ev.Fd].Interrupt()
	}
	return len(ready) > 0
}
