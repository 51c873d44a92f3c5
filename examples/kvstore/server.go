package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/weft-hpc/weft"
)

// The ids of the calls. The header of each is a name.
const (
	opPut    uint16 = iota // the data is the value
	opGet                  // the answer is the value, or empty if there is none
	opDelete               // there is no data
)

const maxValue = 64 << 20

// A server keeps values in memory. A stored value never changes, so it can be
// sent without the lock while another call replaces it. A handler that waits for
// a stalled client holds up only that client's later calls.
type server struct {
	mu     sync.RWMutex
	values map[string][]byte
}

// serve answers the calls of l's clients until ctx ends.
func serve(ctx context.Context, w *weft.Worker, l *weft.Listener) error {
	s := &server{values: make(map[string][]byte)}
	w.Handle(opPut, s.put)
	w.Handle(opGet, s.get)
	w.Handle(opDelete, s.delete)
	for {
		e, err := l.Accept(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			<-e.Done()
			e.Close()
		}()
	}
}

func (s *server) put(m *weft.Message) {
	if m.Len == 0 || m.Len > maxValue {
		m.Fail(fmt.Errorf("a value must have 1 to %d bytes", maxValue))
		return
	}
	value := make([]byte, m.Len)
	if _, err := m.Recv(m.Context(), value); err != nil {
		m.Fail(err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[string(m.Header)] = value
	m.StartReply(weft.Buffer{}) // Nobody need wait for it: it fails only if the client has gone.
}

func (s *server) get(m *weft.Message) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m.StartReply(weft.Bytes(s.values[string(m.Header)]))
}

func (s *server) delete(m *weft.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.values, string(m.Header))
	m.StartReply(weft.Buffer{})
}
