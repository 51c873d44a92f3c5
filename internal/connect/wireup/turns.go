package wireup

import (
	"context"
	"sync"
)

// turns bounds the handshakes that a node has under way with each address. More
// would finish no sooner, and would make each so slow that the listener takes it
// for an idle stranger's, while holding several descriptors apiece.
type turns struct {
	mu     sync.Mutex
	byAddr map[string]*line
}

// A line holds the dials to one address.
type line struct {
	active chan struct{} // a token for each handshake under way
	dials  int
}

// take waits for a turn. It returns a function that ends it, and may be called twice.
func (t *turns) take(ctx context.Context, addr string, most int) (done func(), err error) {
	t.mu.Lock()
	if t.byAddr == nil {
		t.byAddr = make(map[string]*line)
	}
	l := t.byAddr[addr]
	if l == nil {
		l = &line{active: make(chan struct{}, most)}
		t.byAddr[addr] = l
	}
	l.dials++
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.dials--; l.dials == 0 {
			delete(t.byAddr, addr)
		}
	}
	select {
	case l.active <- struct{}{}:
		return sync.OnceFunc(func() {
			<-l.active
			leave()
		}), nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
