package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// patience is how long a line may hold up the code that logs it.
	patience = 10 * time.Millisecond
	// maxWaiting is how many lines may wait for a handler that is stuck.
	maxWaiting = 1024
)

// Unblocking returns a logger that may be used under a lock. A goroutine of its own
// calls log's handler. While that is stuck, as on a full pipe, lines wait without
// holding anybody up, and a later line says how many found no room.
func Unblocking(log *slog.Logger) *slog.Logger {
	return slog.New(unblocking{log.Handler(), new(backlog)})
}

type unblocking struct {
	slog.Handler
	*backlog
}

type line struct {
	to      slog.Handler
	record  slog.Record
	written chan struct{}
}

type backlog struct {
	mu      sync.Mutex
	lines   []line // The first is being written.
	stuck   bool   // A line has outlasted patience since lines was last empty.
	dropped int
}

func (h unblocking) WithAttrs(attrs []slog.Attr) slog.Handler {
	return unblocking{h.Handler.WithAttrs(attrs), h.backlog}
}

func (h unblocking) WithGroup(name string) slog.Handler {
	return unblocking{h.Handler.WithGroup(name), h.backlog}
}

// Handle waits a moment for the line, so that it is not lost if the process is about to exit.
func (h unblocking) Handle(_ context.Context, r slog.Record) error {
	l := line{h.Handler, r.Clone(), make(chan struct{})}
	if !h.add(l) {
		return nil
	}
	select {
	case <-l.written:
	case <-time.After(patience):
		h.mu.Lock()
		defer h.mu.Unlock()
		h.stuck = len(h.lines) > 0
	}
	return nil
}

// add reports whether the line is worth waiting for.
func (b *backlog) add(l line) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lines) == maxWaiting {
		b.dropped++
		return false
	}
	if b.dropped > 0 {
		l.record.AddAttrs(slog.Int("lines_dropped", b.dropped))
		b.dropped = 0
	}
	b.lines = append(b.lines, l)
	if len(b.lines) == 1 {
		go b.write(l)
	}
	return !b.stuck
}

func (b *backlog) write(l line) {
	for more := true; more; l, more = b.next() {
		_ = l.to.Handle(context.Background(), l.record) // As in package slog, there is nobody to tell.
		close(l.written)
	}
}

func (b *backlog) next() (l line, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lines) == 1 {
		b.lines, b.stuck = nil, false
		return l, false
	}
	b.lines = b.lines[1:]
	return b.lines[0], true
}
