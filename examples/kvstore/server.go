package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
)

const (
	maxRunning = 8 // requests of one client
	maxTimeout = time.Minute
)

// A server keeps values in memory. A stored value never changes, so it can be
// sent without the lock while another request replaces it.
type server struct {
	worker   *weft.Worker
	listener *weft.Listener

	mu     sync.RWMutex
	values map[string][]byte
}

// slots bounds what one client has running, so that a stalled one holds up only itself.
type slots chan struct{}

func listen(cfg weft.Config, addr string) (*server, error) {
	cfg.Admit = func(*weft.Endpoint) (any, error) { return make(slots, maxRunning), nil }
	w, err := weft.NewWorker(cfg)
	if err != nil {
		return nil, err
	}
	s := &server{worker: w, values: make(map[string][]byte)}
	w.Handle(requestID, s.handle)
	if s.listener, err = w.Listen(addr); err != nil {
		w.Close()
		return nil, err
	}
	return s, nil
}

// serve accepts clients until ctx ends, and then closes the server.
func (s *server) serve(ctx context.Context) error {
	defer s.worker.Close()
	for {
		e, err := s.listener.Accept(ctx)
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

// handle passes a request to a goroutine, since a handler delays its endpoint's next one.
func (s *server) handle(m *weft.Message) {
	client := m.From
	req, err := parseRequest(m.Header)
	if err != nil {
		client.Abort()
		return
	}
	running := client.Value().(slots)
	running <- struct{}{}
	go func() {
		defer func() { <-running }()
		ctx, cancel := context.WithTimeout(context.Background(), min(req.Timeout, maxTimeout))
		defer cancel()
		rep := reply{replyHead: replyHead{Serial: req.Serial}}
		if err := s.execute(ctx, client, req, &rep); err != nil {
			rep.Outcome, rep.reason = failed, err.Error()
		}
		// Nobody need wait for a request. This one fails only if the client has gone.
		client.StartActive(replyID, rep.encode(), weft.Buffer{})
	}()
}

func (s *server) execute(ctx context.Context, client *weft.Endpoint, req request, rep *reply) error {
	if req.Op == opDelete {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.values, req.name)
		return nil
	}
	memory, err := client.Open(ctx, req.key)
	if err != nil {
		return err
	}
	defer memory.Close()
	switch req.Op {
	case opPut:
		return s.put(ctx, req.name, memory)
	case opGet:
		return s.get(ctx, req.name, memory, rep)
	}
	return fmt.Errorf("unknown operation %d", req.Op)
}

func (s *server) put(ctx context.Context, name string, from *weft.Remote) error {
	if from.Len() > maxValue {
		return fmt.Errorf("a value of %d bytes is over the limit of %d", from.Len(), maxValue)
	}
	value := make([]byte, from.Len())
	if err := from.Get(ctx, 0, value); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[name] = value
	return nil
}

func (s *server) get(ctx context.Context, name string, to *weft.Remote, rep *reply) (err error) {
	s.mu.RLock()
	value, ok := s.values[name]
	s.mu.RUnlock()
	switch rep.Size = uint32(len(value)); {
	case !ok:
		rep.Outcome = notFound
	case len(value) > to.Len():
		rep.Outcome = tooSmall
	default:
		// With Sync the value is in the client's memory before the reply says so.
		_, err = to.StartPut(0, weft.Bytes(value), weft.Sync).Wait(ctx)
	}
	return err
}
