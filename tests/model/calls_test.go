package model

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Each call runs at most once, and gets its own answer or an error.
var _ = addOperation("calls", 3, func(d *draft) {
	l, from, to := d.direction()
	s := &callSeries{link: l, id: uint16(d.id), calls: make([]call, 1+d.IntN(12))}
	hasty := oneIn(d.Rand, 3)
	for i := range s.calls {
		s.calls[i] = call{d.size(), d.size(), hasty && oneIn(d.Rand, 2), answering(d.IntN(4))}
	}
	s.inline = oneIn(d.Rand, 2)
	d.on(from, s.call)
	d.on(to, s.serve)
})

type callSeries struct {
	link   link
	id     uint16
	calls  []call
	inline bool
}

type call struct {
	out, back int
	hasty     bool
	answering answering
}

// An answering is what a handler does with a call.
type answering int

const (
	answeredUnread answering = iota
	answeredLater
	failed
	forgotten
)

func (s *callSeries) call(a *actor) {
	e := a.endpoints[s.link]
	var checks []func()
	for i, c := range s.calls {
		a.dawdle()
		header, data := []byte{byte(i)}, testbed.Pattern(c.out, a.part.op+i)
		if oneIn(a.Rand, 3) {
			answer, err := e.Call(a.patience(c.hasty), s.id, header, data, make([]byte, pick(a.Rand, 0, c.back)))
			testbed.Poison(data)
			s.check(a, i, answer, err)
			continue
		}
		out, back := a.source(data), a.buffer(c.back)
		req := e.StartCall(s.id, header, out.Buffer, back.Buffer, a.flags())
		checks = append(checks, func() {
			status, err := a.wait(a.patience(c.hasty), req)
			out.release()
			answer := back.release()
			s.check(a, i, answer[:min(status.Len, len(answer))], err)
		})
	}
	for _, i := range a.Perm(len(checks)) {
		checks[i]()
	}
	a.say(s.link, nil)
}

func (s *callSeries) check(a *actor, i int, answer []byte, err error) {
	c := s.calls[i]
	if _, isFailure := errors.AsType[*weft.CallError](err); isFailure && c.answering >= failed || a.gaveUp(err) || !a.ok(s.link, err) {
		return
	}
	if c.answering >= failed || len(answer) != c.back {
		a.Fatalf("call %d, which is %+v, got an answer of %d bytes", i, c, len(answer))
	}
	testbed.CheckPattern(a, answer, a.part.op-i)
}

func (s *callSeries) serve(a *actor) {
	w, seed, ran := a.w, a.part.op, make([]atomic.Bool, len(s.calls))
	answer := func(m *weft.Message, i int) { m.StartReply(weft.Bytes(testbed.Pattern(s.calls[i].back, seed-i))) }
	handle := w.Handle
	if a.dawdle(); s.inline {
		handle = w.HandleInline
	}
	handle(s.id, func(m *weft.Message) {
		i := int(m.Header[0])
		if ran[i].Swap(true) {
			a.Errorf("call %d ran twice", i)
		}
		switch s.calls[i].answering {
		case answeredUnread:
			answer(m, i)
		case answeredLater:
			go func(m *weft.Message) {
				data := make([]byte, m.Len)
				if _, err := m.Recv(context.Background(), data); err == nil && string(data) == string(testbed.Pattern(len(data), seed+i)) {
					answer(m, i)
				} else {
					m.Fail(errors.Join(errors.New("the call's data is not what was sent"), err))
				}
			}(m.Keep())
		case failed:
			m.Fail(errors.New("no"))
		}
	})
	a.afterRound(func() { w.Handle(s.id, nil) })
	a.hear(s.link)
}
