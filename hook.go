package weft

import (
	"time"

	"github.com/weft-hpc/weft/internal/clib/weft/hook"
)

func init() {
	hook.NewWorker = newWorker
	hook.StartClaim = func(w *Worker, m Match, into *Message) Request {
		return Request{w.w.Messages.StartClaim(m.inner(), &into.c)}
	}
	hook.StartCall = func(e *Endpoint, deadline time.Time, id uint16, header []byte, data, reply Buffer, flag Flag) Request {
		return Request{e.e.StartCall(&deadline, id, header, data.b, reply.b, combine([]Flag{flag}))}
	}
	hook.StartCallMessage = func(e *Endpoint, deadline time.Time, id uint16, header []byte, data Buffer, into *Message) Request {
		return Request{e.e.StartCallMessage(deadline, id, header, data.b, &into.c)}
	}
	hook.AnswerHeader = func(m *Message) []byte { return m.c.Header() }
	hook.IsCall = func(m *Message) bool { return m.c.IsCall() }
}
