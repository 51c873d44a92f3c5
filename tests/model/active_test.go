package model

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A handler, which may come late, must get an endpoint's active messages one at a
// time and in order. Only those that the sender gave up may be missing.
var _ = addOperation("active", 3, func(d *draft) {
	l, from, to := d.direction()
	s := &activeSeries{link: l, id: uint16(d.id), messages: make([]activeMessage, 2+d.IntN(20))}
	hasty := oneIn(d.Rand, 3)
	for i := range s.messages[1:] { // The last is empty, and ends the series.
		s.messages[i] = activeMessage{testbed.Spread(d.Rand, 4095), d.size(), hasty && oneIn(d.Rand, 2), reading(d.IntN(4))}
	}
	d.on(from, s.send)
	d.on(to, s.handle)
})

type activeSeries struct {
	link     link
	id       uint16
	messages []activeMessage
}

type activeMessage struct {
	headerSize, size int
	hasty            bool
	reading          reading
}

// A reading is what a handler does with the data.
type reading int

const (
	leftUnread reading = iota
	discarded
	readInHandler
	readLater
)

func (s *activeSeries) header(i int) []byte {
	return append([]byte{byte(i)}, testbed.Pattern(s.messages[i].headerSize, i)...)
}

func (s *activeSeries) send(a *actor) {
	e := a.endpoints[s.link]
	var waits []func()
	for i, msg := range s.messages {
		a.dawdle()
		header, data := s.header(i), testbed.Pattern(msg.size, a.part.op+i)
		var wait func() error
		if oneIn(a.Rand, 3) {
			err := e.SendActive(a.patience(msg.hasty), s.id, header, data)
			wait = func() error { return err }
		} else {
			buf := a.source(data)
			req := e.StartActive(s.id, header, buf.Buffer, a.flags())
			wait = func() error {
				defer buf.release()
				_, err := a.wait(a.patience(msg.hasty), req)
				return err
			}
		}
		testbed.Poison(header)
		testbed.Poison(data)
		waits = append(waits, func() {
			if err := wait(); !a.gaveUp(err) {
				a.ok(s.link, err)
			}
		})
	}
	for _, wait := range waits {
		wait()
	}
}

// handled is what a handler saw.
type handled struct {
	status       weft.Status
	header, data []byte
	err          error
	kept         *weft.Message
}

func (s *activeSeries) handle(a *actor) {
	e, seen := a.endpoints[s.link], make(chan handled, 2*len(s.messages))
	var inside sync.Mutex
	var over atomic.Bool
	a.dawdle()
	a.w.Handle(s.id, func(m *weft.Message) {
		if !inside.TryLock() {
			if !over.Load() {
				a.Errorf("two handlers run for one endpoint")
			}
			return
		}
		defer inside.Unlock()
		h := handled{status: m.Status, header: bytes.Clone(m.Header)}
		switch s.messages[m.Header[0]].reading {
		case discarded:
			m.Discard()
		case readInHandler:
			h.data = make([]byte, m.Len)
			_, h.err = m.Recv(a.ctx, h.data)
		case readLater:
			h.kept = m.Keep()
		}
		seen <- h
	})
	w := a.w
	a.afterRound(func() {
		w.Handle(s.id, nil)
		over.Store(true)
		inside.Lock() // for good, since a handler may still be about to start
		for len(seen) > 0 {
			if h := <-seen; h.kept != nil {
				h.kept.Discard()
			}
		}
	})
	for next := 0; next < len(s.messages); {
		select {
		case h := <-seen:
			next = s.check(a, h, next)
		case <-e.Done():
			a.must(s.link, e.Err())
		case <-a.ctx.Done():
			a.Fatalf("active message %d of %d did not come", next, len(s.messages))
		}
	}
}

// check compares what a handler saw with the next message, and returns the one after.
func (s *activeSeries) check(a *actor, h handled, next int) int {
	i := int(h.header[0])
	// A peer that closes withdraws its unfinished sends.
	for next < i && (s.messages[next].hasty || a.doomed(s.link)) {
		next++
	}
	msg := s.messages[next]
	want := weft.Status{Tag: weft.Tag(s.id), Len: msg.size, From: a.endpoints[s.link]}
	if h.status != want || !bytes.Equal(h.header, s.header(next)) {
		a.Fatalf("got message %d with %+v and a header of %d bytes, want message %d with %+v", i, h.status, len(h.header), next, want)
	}
	if h.kept != nil {
		defer h.kept.Discard() // in case the part ends first
		buf := a.buffer(msg.size)
		_, h.err = a.wait(a.ctx, h.kept.StartRecv(buf.Buffer))
		h.data = buf.release()
	}
	if (!msg.hasty || !errors.Is(h.err, weft.ErrCanceled)) && a.ok(s.link, h.err) {
		testbed.CheckPattern(a, h.data, a.part.op+i)
	}
	return i + 1
}
