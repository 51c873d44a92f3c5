//go:build cgo && linux

package bridge

import (
	"context"
	"math"
	"sync"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// A limit is a context with a timeout, for one goroutine. Most waits are far shorter
// than setting a timer takes, so it reads no clock until it is asked a second time,
// and has no timer until its goroutine sleeps.
type limit struct {
	context.Context // the background, or one with the timer
	stopTimer       context.CancelFunc

	length time.Duration
	sleeps bool // otherwise it ends when its goroutine is about to sleep
	asked  bool
	over   bool
	start  time.Time
}

var limits = sync.Pool{New: func() any { return new(limit) }} // The type is what sync.Pool takes.

// newLimit returns a limit that must be freed.
func newLimit(length time.Duration, sleeps bool) *limit {
	l := limits.Get().(*limit)
	*l = limit{Context: context.Background(), length: length, sleeps: sleeps, over: length <= 0}
	return l
}

func (l *limit) free() {
	if l.stopTimer != nil {
		l.stopTimer()
	}
	limits.Put(l)
}

func (l *limit) left() time.Duration {
	if l.start.IsZero() {
		l.start = time.Now()
		return l.length
	}
	return l.length - time.Since(l.start)
}

func (l *limit) Err() error {
	if l.asked && !l.over {
		l.over = l.left() <= 0 || l.Context.Err() != nil
	}
	if l.asked = true; l.over {
		return context.DeadlineExceeded
	}
	return nil
}

func (l *limit) Done() <-chan struct{} {
	if l.asked = true; !l.sleeps || l.over {
		l.over = true
		return expired.Done()
	}
	if l.stopTimer == nil && l.length != forever {
		l.Context, l.stopTimer = context.WithTimeout(context.Background(), l.left())
	}
	return l.Context.Done()
}

var expired = func() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 0)
	cancel()
	return ctx
}()

// within returns a context, for any number of goroutines, that ends after an operation's timeout.
func within(timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), timeout)
}
