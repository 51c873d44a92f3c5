package rma

// A query is a frame that waits for a Reply.

import (
	"bytes"
	"context"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An asker has sent a query.
type asker interface {
	replied(h transport.Header, payload []byte)
}

// An operation is what all records of the initiator have in common.
type operation struct {
	progress.Op
	e      *OneSided
	work   conn.Work
	member list.Node[progress.Owner] // in live
	id     uint64                    // of its query, while that is unanswered
}

// begin makes the operation one that the endpoint's end cancels.
func (o *operation) begin(e *OneSided, self progress.Owner, size int) {
	o.e = e
	o.SetStatus(0, size, &e.conn.Peer)
	e.live.Push(&o.member, self)
}

// sendQuery sends a frame with the next id of a query as A, which the caller must then add. It
// reports false if that has to wait.
func (e *OneSided) sendQuery(h transport.Header, payload []byte) bool {
	h.A = e.queries.Next()
	return e.queries.Len() < wire.MaxQuestions && e.conn.Send(h, payload)
}

// ask sends a query, and takes the operation out of its queue.
func (o *operation) ask(self asker, h transport.Header, payload []byte) int {
	if !o.e.sendQuery(h, payload) {
		return conn.Blocked
	}
	o.work.Leave()
	o.id = o.e.queries.Add(self)
	return 0
}

// abandonQuery leaves the answer to an operation that is being cancelled to somebody else.
func (o *operation) abandonQuery(heir asker) {
	if o.id != 0 && o.e.queries.Get(o.id) != nil {
		o.e.queries.Replace(o.id, heir)
	}
	o.id = 0
}

// leave takes the operation out of its lists.
func (o *operation) leave() {
	o.e.conn.Withdraw(&o.work)
	o.member.Remove()
	o.id = 0
}

// ignored drops a reply.
type ignored struct{}

func (ignored) replied(transport.Header, []byte) {}

func (e *OneSided) onReply(h transport.Header, payload []byte) {
	a := e.queries.Get(h.A)
	if a == nil {
		e.conn.Broke("it answered a question that was not asked")
		return
	}
	if e.queries.Len() >= wire.MaxQuestions {
		e.conn.Schedule()
	}
	e.queries.Remove(h.A)
	a.replied(h, payload)
}

// A query is an Open, a Side or a Revoke. Those are rare, and so it has no pool.
type query struct {
	operation
	frame   transport.Op
	payload []byte // the question, and then the answer
	opened  *Remote
}

// query asks the peer and waits.
func (e *OneSided) query(ctx context.Context, frame transport.Op, payload []byte) (*query, error) {
	if err := e.conn.Usable(); err != nil {
		return nil, err
	}
	q := e.newQuery(frame)
	q.payload, q.work = payload, conn.NewWork(q, nil, conn.Accesses)
	e.conn.Submit(&q.work, 0)
	e.loop.Await(ctx, &q.Op)
	return q, q.Err()
}

func (e *OneSided) newQuery(frame transport.Op) *query {
	q := &query{frame: frame}
	q.Init(e.loop, nil, q, progress.AwaitsAnswer)
	q.begin(e, q, 0)
	return q
}

func (q *query) Name() string { return "open" }

func (q *query) Move(int) int { return q.ask(q, transport.Header{Op: q.frame}, q.payload) }

func (q *query) replied(h transport.Header, payload []byte) {
	err := refusal(wire.Result(h.Aux))
	if err == nil && q.frame == wire.Open {
		if q.opened = q.e.opened(h.A, payload); q.opened == nil {
			err = q.e.conn.Err()
		} else {
			q.opened.gpu = wire.GPU(h.B)
		}
	}
	q.payload = bytes.Clone(payload)
	q.leave()
	q.Complete(err)
}

func (q *query) Cancel(err error) {
	if q.frame == wire.Open {
		q.abandonQuery(abandonedOpen{q.e})
	} else {
		q.abandonQuery(ignored{})
	}
	q.leave()
	q.Complete(err)
}

// An abandonedOpen undoes an Open that has succeeded too late.
type abandonedOpen struct{ e *OneSided }

func (a abandonedOpen) replied(h transport.Header, payload []byte) {
	if wire.Result(h.Aux) == wire.OK {
		if r := a.e.opened(h.A, payload); r != nil {
			r.close()
		}
	}
}
