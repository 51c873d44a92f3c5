package wireup

import (
	"container/list"
	"io"
	"sync"
	"time"
)

// strangers holds the connections that have not authenticated, oldest first.
type strangers struct {
	mu    sync.Mutex
	queue list.List // of stranger
}

type stranger struct {
	conn  io.Closer
	since time.Time
}

// add queues conn, and returns a function that takes it out and may be called twice.
func (s *strangers) add(conn io.Closer) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.queue.PushBack(stranger{conn, time.Now()})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queue.Remove(e)
	}
}

// trim closes the oldest until only keep are left, and reports whether it got
// there. It spares those younger than grace, so a burst of real peers loses none.
func (s *strangers) trim(keep int, grace time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.queue.Len() > keep {
		oldest := s.queue.Front().Value.(stranger)
		if time.Since(oldest.since) < grace {
			return false
		}
		s.queue.Remove(s.queue.Front())
		_ = oldest.conn.Close()
	}
	return true
}
