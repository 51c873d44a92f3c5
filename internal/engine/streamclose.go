package engine

import (
	"context"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// No event tells of a departure, so a close looks for it at growing intervals.
const (
	minDepartureCheck = 500 * time.Microsecond
	maxDepartureCheck = 16 * time.Millisecond
)

// CloseStream is Close as for a TCP connection. It waits only until the end of
// this process would lose nothing, and leaves the rest to the background.
func (e *Endpoint) CloseStream() error {
	l := &e.conn
	l.Loop.Lock()
	if l.Err() != nil || l.Link == nil {
		l.Loop.Unlock()
		return e.Close()
	}
	defer l.Loop.Unlock()
	began := time.Now()
	deadline := e.Stream.CloseDeadline(began)
	l.FlushNow()
	onlyBye := e.departure() == transport.Departed
	e.sayBye()
	l.FlushNow()
	e.awaitEnding()
	for pause := minDepartureCheck; l.Link != nil; pause = min(2*pause, maxDepartureCheck) {
		switch d := e.departure(); {
		case d == transport.Departed, d == transport.InSystem && onlyBye:
			return nil
		case !deadline.IsZero() && !time.Now().Before(deadline):
			return os.ErrDeadlineExceeded
		case time.Since(began) >= closeTimeout:
			return e.awaitByeFor(0)
		case !deadline.IsZero():
			pause = min(pause, time.Until(deadline))
		}
		e.pauseUnlessLinkCloses(pause)
	}
	return e.awaitByeFor(0)
}

func (e *Endpoint) departure() transport.Departure {
	if !e.conn.Clear() {
		return transport.InProcess
	}
	return transport.DepartureOf(e.conn.Link)
}

func (e *Endpoint) awaitByeFor(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return e.awaitBye(ctx)
}

func (e *Endpoint) pauseUnlessLinkCloses(d time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	w := new(teardownWait)
	w.Init(e.conn.Loop, nil, nil, progress.AwaitsAnswer)
	e.awaiting.Push(&w.node, w)
	_ = e.conn.Loop.Wait(ctx, &w.Op) // the caller looks at the link
	w.node.Remove()
}
