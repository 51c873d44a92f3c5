package model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Several senders race for receives with every kind of match, and both sides
// cancel some. Which sender wins is open, so the model judges the outcome.
var _ = addOperation("tags", 4, func(d *draft) {
	to, over := d.fanIn()
	m := &matching{over: over, hastySends: oneIn(d.Rand, 3), hastyReceives: oneIn(d.Rand, 3)}
	for _, l := range over {
		for range 1 + d.IntN(12) {
			m.messages = append(m.messages, message{link: l, size: d.size(), label: uint32(d.IntN(4)<<classShift | len(m.messages))})
		}
		d.on(l.peerOf(to), func(a *actor) { m.send(a, l) })
	}
	d.on(to, m.receive)
})

// The low bits of a tag say which message it is, and the next two its class.
const (
	classShift = 8
	indexBits  = 1<<classShift - 1
	classBits  = 3 << classShift
)

type matching struct {
	over                      []link
	messages                  []message // each link's are in the order that they start
	hastySends, hastyReceives bool
	receives                  []*receive // in the order that they start
}

type message struct {
	link  link
	label uint32
	size  int
}

type receive struct {
	match weft.Match
	link  link // or noLink, for any
	buf   *buffer
	req   weft.Request
	got   int // the message, or -1
}

func (m *matching) data(a *actor, i int) []byte {
	return testbed.Pattern(m.messages[i].size, a.part.op<<classShift+i)
}

func (m *matching) send(a *actor, l link) {
	bufs, reqs := make([]*buffer, len(m.messages)), make([]weft.Request, len(m.messages))
	for i, msg := range m.messages {
		if msg.link == l {
			a.dawdle()
			bufs[i] = a.source(m.data(a, i))
			reqs[i] = a.endpoints[l].StartSend(a.tag(msg.label), bufs[i].Buffer, a.flags())
		}
	}
	a.say(l, nil) // This is matched after them all.
	var sent []byte
	for _, i := range a.Perm(len(reqs)) {
		if bufs[i] == nil {
			continue
		}
		_, err := a.wait(a.patience(m.hastySends && oneIn(a.Rand, 2)), reqs[i])
		bufs[i].release()
		if !a.gaveUp(err) && (!m.hastyReceives || !errors.Is(err, weft.ErrCanceled)) && a.ok(l, err) {
			sent = append(sent, byte(i))
			a.promise(l, fmt.Sprint("message ", i))
		}
	}
	// What was withdrawn is gone once the receiver hears this.
	a.say(l, sent)
}

func (m *matching) receive(a *actor) {
	for range a.IntN(len(m.messages) + 3) {
		a.dawdle()
		r := m.drawReceive(a)
		if !oneIn(a.Rand, 5) {
			r.buf = a.buffer(pick(a.Rand, pick(a.Rand, m.messages...).size, 64<<10))
			r.req = a.w.StartRecv(r.match, r.buf.Buffer)
			m.receives = append(m.receives, r)
		} else {
			m.claim(a, r)
		}
	}
	for _, r := range m.receives {
		if m.hastyReceives && oneIn(a.Rand, 2) {
			status, err := a.wait(a.patience(true), r.req)
			m.finish(a, r, status, err)
		}
	}
	for _, l := range m.over {
		a.hear(l)
	}
	m.drain(a)
	var owed []byte
	for _, l := range m.over {
		sent, _ := a.hear(l)
		owed = append(owed, sent...)
	}
	for slices.ContainsFunc(owed, func(i byte) bool { return m.takerOf(int(i)) < 0 }) {
		reqs := make([]weft.Request, len(m.receives))
		for i, r := range m.receives {
			reqs[i] = r.req
		}
		if slices.ContainsFunc(m.over, a.doomed) {
			break // A receive that is still unfinished may stay so. The promises say what was lost.
		}
		i, status, err := weft.WaitAny(a.ctx, reqs...)
		if i < 0 {
			a.Fatalf("not all of messages %v have come: %v\n%s", owed, err, m)
		}
		m.finish(a, m.receives[i], status, err)
	}
	for _, r := range m.receives {
		if r.req != (weft.Request{}) {
			status, err := r.req.Wait(a.patience(true))
			m.finish(a, r, status, err)
		}
	}
	m.drain(a)
	m.checkOrder(a)
}

func (m *matching) drawReceive(a *actor) *receive {
	aim := pick(a.Rand, m.messages...)
	r := &receive{link: noLink, got: -1}
	r.match.Tag = a.tag(aim.label)
	r.match.Ignore = pick[weft.Mask](a.Rand, 0, indexBits, indexBits|1<<classShift, indexBits|classBits)
	if oneIn(a.Rand, 2) {
		r.link, r.match.From = aim.link, a.endpoints[aim.link]
	}
	return r
}

// claim starts to read the next message that matches, if one has arrived.
func (m *matching) claim(a *actor, r *receive) bool {
	claimed, ok := a.w.TryClaim(r.match)
	if ok {
		r.buf = a.buffer(claimed.Len)
		r.req = claimed.StartRecv(r.buf.Buffer)
		m.receives = append(m.receives, r)
	}
	return ok
}

// drain takes every message that has arrived and that no receive has matched.
func (m *matching) drain(a *actor) {
	for {
		r := &receive{match: weft.Match{Tag: a.tag(0), Ignore: indexBits | classBits}, link: noLink, got: -1}
		if !m.claim(a, r) {
			return
		}
		status, err := a.wait(a.ctx, r.req)
		m.finish(a, r, status, err)
	}
}

// finish checks one receive's outcome by itself.
func (m *matching) finish(a *actor, r *receive, status weft.Status, err error) {
	r.req = weft.Request{}
	got := r.buf.release()
	truncated := errors.Is(err, weft.ErrTruncated)
	if err != nil && !truncated {
		// A receive from any endpoint may have been matched with a message that then failed.
		blamed := r.link
		if i := slices.IndexFunc(m.over, a.doomed); blamed == noLink && i >= 0 {
			blamed = m.over[i]
		}
		if !a.gaveUp(err) && (!m.hastySends || !errors.Is(err, weft.ErrCanceled)) {
			a.ok(blamed, err)
		}
		return
	}
	i := int(status.Tag & indexBits)
	if i >= len(m.messages) || !m.matches(a, r, i) || m.takerOf(i) >= 0 {
		a.Fatalf("a receive of %+v got %+v, which does not match it or came before\n%s", r.match, status, m)
	}
	msg := m.messages[i]
	if want := (weft.Status{Tag: a.tag(msg.label), Len: msg.size, From: a.endpoints[msg.link]}); status != want || truncated != (msg.size > len(got)) {
		a.Fatalf("a receive into %d bytes gave %+v and %v, want %+v", len(got), status, err, want)
	}
	stored := min(msg.size, len(got))
	testbed.CheckPattern(a, got[:stored], a.part.op<<classShift+i)
	if !m.hastySends && !slices.ContainsFunc(m.over, a.doomed) { // or it may have begun on another message
		testbed.CheckPoison(a, got[stored:])
	}
	r.got = i
	a.deliver(msg.link, fmt.Sprint("message ", i))
}

func (m *matching) matches(a *actor, r *receive, i int) bool {
	msg := m.messages[i]
	return (a.tag(msg.label)^r.match.Tag)&^weft.Tag(r.match.Ignore) == 0 && (r.link == noLink || r.link == msg.link)
}

// takerOf returns the receive that got a message, or -1.
func (m *matching) takerOf(i int) int {
	return slices.IndexFunc(m.receives, func(r *receive) bool { return r.got == i })
}

// checkOrder is the model of matching: a receive never gets a message while an
// earlier one of the same endpoint, which it also matches, goes to a later receive.
// The exception is a receive from any endpoint that was first matched with a
// message of another one, which then ended.
func (m *matching) checkOrder(a *actor) {
	for at, r := range m.receives {
		if r.got >= 0 && r.link == noLink && slices.ContainsFunc(m.over, func(l link) bool { return l != m.messages[r.got].link && a.doomed(l) }) {
			continue
		}
		for earlier := range r.got {
			if m.messages[earlier].link == m.messages[r.got].link && m.matches(a, r, earlier) && m.takerOf(earlier) > at {
				a.Fatalf("receive %d got message %d, though message %d went to receive %d\n%s", at, r.got, earlier, m.takerOf(earlier), m)
			}
		}
	}
}

func (m *matching) String() string {
	text := fmt.Sprintf("hasty sends %v, hasty receives %v\n", m.hastySends, m.hastyReceives)
	for i, msg := range m.messages {
		text += fmt.Sprintf("message %d: link %d, tag %#x, %d bytes\n", i, msg.link, msg.label, msg.size)
	}
	for i, r := range m.receives {
		text += fmt.Sprintf("receive %d: link %d, tag %#x, ignoring %#x, got %d\n", i, r.link, uint32(r.match.Tag), r.match.Ignore, r.got)
	}
	return text
}

// The blocking calls, with one tag for all messages.
var _ = addOperation("ping-pong", 2, func(d *draft) {
	l, from, to := d.direction()
	sizes := make([]int, 1+d.IntN(30))
	for i := range sizes {
		sizes[i] = pick(d.Rand, 8, 8, d.size())
	}
	for turn, node := range []int{from, to} {
		d.on(node, func(a *actor) {
			for i, size := range sizes {
				if i%2 == turn {
					data := testbed.Pattern(size, a.part.op+i)
					a.must(l, a.endpoints[l].Send(a.ctx, a.tag(0), data))
					testbed.Poison(data)
					a.promise(l, fmt.Sprint("message ", i))
					continue
				}
				got := a.receiveNext(l, size)
				if len(got) != size {
					a.Fatalf("message %d has %d bytes, want %d", i, len(got), size)
				}
				testbed.CheckPattern(a, got, a.part.op+i)
				a.deliver(l, fmt.Sprint("message ", i))
			}
		})
	}
})

// receiveNext makes one of the blocking calls that receive.
func (a *actor) receiveNext(l link, size int) []byte {
	buf, match := make([]byte, size+1), weft.Match{Tag: a.tag(0), From: a.endpoints[l]}
	if !a.doomed(l) && oneIn(a.Rand, 2) {
		match.From = nil
	}
	switch a.IntN(3) {
	case 0:
		n, err := a.endpoints[l].Recv(a.ctx, match.Tag, buf)
		a.must(l, err)
		return buf[:n]
	case 1:
		status, err := a.w.Recv(a.ctx, match, buf)
		a.must(l, err)
		return buf[:status.Len]
	}
	claimed, err := a.w.Claim(a.ctx, match)
	a.must(l, err)
	n, err := claimed.Recv(a.ctx, buf)
	a.must(l, err)
	return buf[:n]
}
