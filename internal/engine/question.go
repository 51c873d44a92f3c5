package engine

import (
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// questions are the frames that wait for a Reply.
type questions struct {
	asked        map[uint64]*op
	lastQuestion uint64
}

// These stand in for cancelled ops until their replies come. An Open's must be undone.
var forsaken, forsakenOpen op

// ask sends a question for o, with its id as A, and takes o out of its queue.
func (e *Endpoint) ask(o *op, h transport.Header, payload []byte) int {
	h.A = e.lastQuestion + 1
	if len(e.asked) >= wire.MaxQuestions || !e.send(h, payload) {
		return blocked
	}
	o.queue.remove()
	e.remember(o)
	return 0
}

func (e *Endpoint) remember(o *op) {
	if e.asked == nil {
		e.asked = make(map[uint64]*op)
	}
	e.lastQuestion++
	o.id, e.asked[e.lastQuestion] = e.lastQuestion, o
}

// forsake drops the answer to an op that is being cancelled.
func (e *Endpoint) forsake(o *op) {
	if e.asked[o.id] != o {
		return
	}
	e.asked[o.id] = &forsaken
	switch o.kind {
	case opOpen:
		e.asked[o.id] = &forsakenOpen
	case opGet:
		e.post(transport.Header{Op: wire.Cancel, A: o.id}, nil)
	}
}

func (e *Endpoint) onReply(h transport.Header, payload []byte) {
	o, result := e.asked[h.A], wire.Result(h.Aux)
	if o == nil || o.kind == opRevoke {
		e.broke("it answered a question that was not asked")
		return
	}
	delete(e.asked, h.A)
	if !e.access.empty() {
		e.stir()
	}
	switch {
	case o == &forsaken:
	case o == &forsakenOpen:
		if result == wire.OK {
			if r := e.opened(h.A, payload); r != nil {
				r.close()
			}
		}
	case result != wire.OK:
		e.w.finish(o, refusal(result))
	case o.kind == opOpen:
		if r := e.opened(h.A, payload); r != nil {
			o.opened = r
			e.w.finish(o, nil)
		}
	case o.kind == opSide:
		o.address = append([]byte(nil), payload...)
		e.w.finish(o, nil)
	case o.kind == opGet:
		e.gotten(o, payload)
	case o.kind == opAtomic:
		e.atomicDone(o, h.B)
	case o.kind == opPut:
		e.accessed(o)
	default:
		e.flushed(o)
	}
}

// stepAccess moves the oldest one-sided operation on.
func (e *Endpoint) stepAccess(o *op) int {
	switch o.kind {
	case opOpen:
		return e.ask(o, transport.Header{Op: wire.Open}, o.staging)
	case opSide:
		return e.ask(o, transport.Header{Op: wire.Side}, o.staging)
	case opFlush, opProbe:
		return e.stepFlush(o)
	case opAtomic:
		return e.stepAtomic(o)
	}
	switch o.protocol {
	case protoMappedAccess:
		return e.stepMappedAccess(o)
	case protoRDMACopy, protoRDMADirect:
		return e.stepDeviceAccess(o)
	case protoGetServed:
		return e.stepGet(o)
	}
	return e.stepPut(o)
}
