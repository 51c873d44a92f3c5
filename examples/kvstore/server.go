package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
)

// The ids of the calls. The header of each is a name.
const (
	opPut    uint16 = iota // The data is the value.
	opGet                  // The answer is the value, and has a header if there is one.
	opDelete               // There is no data.
)

const (
	maxValue = 64 << 20

	// So many puts run at once, which bounds the memory for values that are still arriving.
	// Gets and deletes never wait, so their limit is seldom reached.
	maxPuts   = 32
	maxOthers = 256

	// A server that is told to stop has this long to finish its calls.
	grace = 10 * time.Second
)

// A server keeps values in memory. A stored value never changes, so it can be
// sent without the lock while another call replaces it.
type server struct {
	mu     sync.RWMutex
	values map[string][]byte
}

// serve answers calls at addr until ctx ends, and then finishes those that it has taken.
func serve(ctx context.Context, w *weft.Worker, addr string, ready func(dialString string)) error {
	s := &server{values: make(map[string][]byte)}
	w.HandleCalls(opPut, maxPuts, s.put)
	w.HandleCalls(opGet, maxOthers, s.get)
	w.HandleCalls(opDelete, maxOthers, s.delete)
	l, err := w.Listen(addr)
	if err != nil {
		return err
	}
	ready(l.DialString())
	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	return w.Shutdown(ctx)
}

func (s *server) put(m *weft.Message) {
	if m.Len > maxValue {
		m.Fail(fmt.Errorf("a value may have at most %d bytes", maxValue))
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
	if value, ok := s.values[string(m.Header)]; ok {
		m.StartReplyHeader([]byte("found"), weft.Bytes(value))
	} else {
		m.StartReply(weft.Buffer{})
	}
}

func (s *server) delete(m *weft.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.values, string(m.Header))
	m.StartReply(weft.Buffer{})
}
