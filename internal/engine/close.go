package engine

// An endpoint ends first, which stops its queues. A task then fails its
// operations, a bounded number at a time. It loses its link last: at once if the
// link has failed, and otherwise after Bye has been acknowledged.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// closeTimeout is how long the peer's library has to confirm a Close.
const closeTimeout = 5 * time.Second

type closing struct {
	done        chan struct{}
	saidBye     bool
	confirmed   bool // ByeAck has arrived
	linkErr     error
	ending      list.Node[progress.Task]
	lingerTimer progress.Timer
	awaiting    list.List[*teardownWait]
}

// A teardownWait ends when the link has gone.
type teardownWait struct {
	progress.Op
	node list.Node[*teardownWait]
}

// Close ends the endpoint and waits for the peer's library to confirm.
func (e *Endpoint) Close() error {
	l := &e.conn
	l.Loop.Lock()
	defer l.Loop.Unlock()
	switch {
	case l.ClosedHere():
		e.awaitEnding()
		if e.saidBye {
			_ = e.awaitByeFor(closeTimeout) // The first Close reports the outcome.
		}
		return l.Describe("close", transport.ErrClosed)
	case l.Err() != nil || l.Link == nil:
		lost := l.Err() != nil && !l.PeerClosed() && l.Arrived() < l.Issued()
		e.endHere()
		if e.awaitEnding(); lost {
			return l.Describe("close", l.Err())
		}
		return e.OneSided.Unreported()
	}
	e.sayBye()
	if err := e.awaitByeFor(closeTimeout); err != nil {
		return err
	}
	return e.OneSided.Unreported()
}

// Abort ends the endpoint without a word to the peer.
func (e *Endpoint) Abort() {
	e.conn.Loop.Lock()
	defer e.conn.Loop.Unlock()
	// A peer that has closed is still owed the acknowledgement that its Close waits for.
	if e.endHere(); !e.conn.PeerClosed() {
		e.Fail(transport.ErrClosed)
	}
	e.awaitEnding()
}

// awaitEnding lends this goroutine to the task that fails the endpoint's operations.
func (e *Endpoint) awaitEnding() {
	for loop := e.conn.Loop; e.ending.Listed() && !loop.Delivering(); loop.Lock() {
		if loop.Unlock(); loop.Set.Mu.Wanted() {
			runtime.Gosched()
		}
	}
}

func (e *Endpoint) endHere() {
	e.conn.NoteClosedHere()
	e.end(transport.ErrClosed)
	e.Stream.Drop()
	e.conn.Loop.Schedule(&e.ending, e)
}

func (e *Endpoint) sayBye() {
	bye := transport.Header{Op: wire.Bye, A: e.conn.Arrivals()}
	if e.NoneRunning() {
		bye.Aux = wire.ByeDrained
	}
	e.saidBye = true
	e.endHere()
	e.linger()
	e.conn.PostAlways(bye, nil)
}

// linger bounds the wait for the peer to finish closing.
func (e *Endpoint) linger() {
	e.lingerTimer.Init(func() { e.giveUp("finish closing", closeTimeout+conn.AckTimeout) })
	e.conn.Loop.After(&e.lingerTimer, closeTimeout+conn.AckTimeout)
}

func (e *Endpoint) awaitBye(ctx context.Context) error {
	e.AwaitLinkClosed(ctx, "confirm", closeTimeout)
	if e.confirmed || e.conn.PeerClosed() {
		return nil
	}
	return e.conn.Describe("close", e.linkErr)
}

// AwaitLinkClosed implements [conn.Owner].
func (e *Endpoint) AwaitLinkClosed(ctx context.Context, task string, limit time.Duration) {
	if e.conn.Link == nil {
		return
	}
	loop, w := e.conn.Loop, new(teardownWait)
	w.Init(loop, nil, nil, progress.AwaitsAnswer)
	e.awaiting.Push(&w.node, w)
	if loop.Wait(ctx, &w.Op) != nil {
		e.giveUp(task, limit)
		_ = loop.Wait(context.Background(), &w.Op)
	}
}

// giveUp fails an endpoint whose peer has not done a task in time.
func (e *Endpoint) giveUp(task string, limit time.Duration) {
	e.Fail(transport.WithTrouble(fmt.Errorf("%w: it did not %s within %v", transport.ErrPeerLost, task, limit), e.conn.Link))
}

func (e *Endpoint) onBye(bye transport.Header) {
	l := &e.conn
	if l.PeerClosed() {
		return
	}
	l.NotePeerClosed(bye.A)
	if bye.Aux == wire.ByeDrained {
		e.NoteDrained()
	}
	if l.Err() == nil {
		e.end(io.EOF)
		e.linger()
	}
	l.PostAlways(transport.Header{Op: wire.ByeAck}, nil)
}

// byeAfterWrites lets what the peer has sent reach the GPUs before either side learns of the close.
func (e *Endpoint) byeAfterWrites(bye transport.Header) {
	e.path.AfterWrites(func() {
		if !e.conn.LinkFailed() {
			e.onBye(bye)
		}
	})
}

func (e *Endpoint) onByeAck() {
	if e.conn.Err() == nil {
		e.conn.Broke("it acknowledged a close that was not sent")
		return
	}
	e.confirmed = true
	e.Fail(transport.ErrClosed)
}

// Fail implements [transport.Receiver] and [conn.Owner].
func (e *Endpoint) Fail(err error) {
	l := &e.conn
	if l.LinkFailed() {
		return
	}
	if errors.Is(err, io.EOF) { // which to callers would mean an orderly close
		err = fmt.Errorf("%w: its connection ended without a close", transport.ErrPeerLost)
	}
	if !errors.Is(err, transport.ErrPeerLost) && !l.ClosedHere() {
		err = fmt.Errorf("%w: %w", transport.ErrPeerLost, err)
	}
	l.NoteLinkFailed()
	e.linkErr = err
	if l.Err() == nil {
		l.Count(count.PeersLost, 1)
		e.worker.lines.Print(e.worker.log, slog.LevelWarn, "lost", "peer lost", "peer", e.peer.Remote, "reason", err)
	}
	e.end(err)
	l.Loop.Schedule(&e.ending, e)
}

// end stops everything that is unfinished. What has arrived stays receivable.
func (e *Endpoint) end(cause error) {
	if e.conn.Err() != nil {
		return
	}
	e.conn.End(cause)
	e.Ended()
	e.OneSided.Ended()
	e.weigh()
	close(e.done)
	if e.dialled != nil {
		e.conn.Loop.Offload(e.dialled.forget, nil)
	}
	e.conn.Loop.Schedule(&e.ending, e)
}

// Step implements [progress.Task], for an endpoint that has ended.
func (e *Endpoint) Step(budget int) (more bool) {
	l := &e.conn
	cause, n := l.Cause(), budget/progress.RecordCost
	e.Stream.Cancel(cause)
	if n -= e.OneSided.CancelSome(n, cause); n <= 0 || e.CancelSome(n, cause) >= n {
		l.Loop.Moved(budget)
		return true
	}
	if l.LinkFailed() && l.Link != nil {
		e.teardown()
	}
	return false
}

func (e *Endpoint) teardown() {
	l := &e.conn
	if e.confirmed {
		l.Link.Flush() // an acknowledgement of the peer's own Bye may be waiting
	}
	l.Close()
	l.Loop.Moved(progress.ShortStep)
	l.Loop.StopTimer(&e.lingerTimer)
	e.OneSided.LinkClosed()
	e.path.LinkClosed()
	e.LinkClosed()
	e.member.Remove()
	e.shard.load.Add(-1)
	l.Count(count.EndpointsClosed, 1)
	e.addToTotals()
	for !e.awaiting.Empty() {
		e.awaiting.Pop().Complete(nil)
	}
}
