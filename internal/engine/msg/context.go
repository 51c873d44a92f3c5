package msg

// The contexts that handlers get.

import (
	"context"
	"time"
)

var endedContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Context ends when nobody waits for an answer any more. That of a message that
// is not a call ends with its endpoint.
func (c *Claimed) Context() context.Context {
	e := c.e
	if e == nil {
		return endedContext
	}
	e.loop.Lock()
	defer e.loop.Unlock()
	switch call := c.call; {
	case call == nil && e.conn.Err() == nil:
		if e.ctx == nil {
			e.ctx, e.endCtx = context.WithCancel(context.Background())
		}
		return e.ctx
	case call == nil || call.gen != c.callGen:
		return endedContext
	case call.ctx == nil:
		call.makeContext()
	}
	return c.call.ctx
}

func (c *servedCall) makeContext() {
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if c.timeout > 0 {
		left := c.left()
		c.ctx = &expiringContext{c.ctx, time.Now().Add(left)}
		if left <= 0 {
			c.endContext(context.DeadlineExceeded)
		} else if c.cause == nil {
			c.setTimer(left)
		}
	}
	if c.cause != nil {
		c.cancel(c.cause)
	}
}

func (c *servedCall) endContext(cause error) {
	if c.cause == nil {
		c.cause = cause
	}
	if c.cancel != nil {
		c.cancel(c.cause)
	}
}

// An expiringContext can be told that its deadline has passed. The caller's passes
// earlier than this side's by the time that the call was on its way.
type expiringContext struct {
	inner    context.Context
	deadline time.Time
}

func (c *expiringContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *expiringContext) Done() <-chan struct{} { return c.inner.Done() }

func (c *expiringContext) Err() error {
	if c.inner.Err() == nil {
		return nil
	}
	return context.Cause(c.inner)
}

// Value has the types that [context.Context] asks for. It hides the inner context,
// from which derived ones would take the wrong error.
func (c *expiringContext) Value(any) any { return nil }

// AfterFunc spares each derived context a goroutine.
func (c *expiringContext) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(c.inner, f)
}
