package api_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// matchModel makes calls on a worker, and predicts their results from two plain lists.
type matchModel struct {
	side
	queued []sentMessage
	posted []postedRecv
}

type sentMessage struct {
	weft.Status
	seed int
	req  weft.Request
}

type postedRecv struct {
	match weft.Match
	buf   []byte
	req   weft.Request
}

const modelMaxLen = 70 * kib

func matches(m weft.Match, s weft.Status) bool {
	return (m.From == nil || m.From == s.From) && weft.Mask(m.Tag^s.Tag)&^m.Ignore == 0
}

// takeFirst removes the first element for which f is true.
func takeFirst[T any](list *[]T, f func(T) bool) (v T, ok bool) {
	i := slices.IndexFunc(*list, f)
	if i < 0 {
		return v, false
	}
	v = (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return v, true
}

func (m *matchModel) takeQueued(match weft.Match) (sentMessage, bool) {
	return takeFirst(&m.queued, func(s sentMessage) bool { return matches(match, s.Status) })
}

func (m *matchModel) meet(s sentMessage, r postedRecv) {
	equal(m.T, "status", m.Wait(r.req), s.Status)
	testbed.CheckPattern(m.T, r.buf[:s.Len], s.seed)
	m.Wait(s.req)
}

func (m *matchModel) send(client side, status weft.Status, seed int) {
	s := sentMessage{status, seed, startPattern(client, status.Tag, status.Len, seed)}
	// An active message follows it in, and no tagged receive can take that.
	client.Wait(client.E.StartActive(0, nil, weft.Bytes(nil), weft.Sync))
	if r, ok := takeFirst(&m.posted, func(r postedRecv) bool { return matches(r.match, status) }); ok {
		m.meet(s, r)
	} else {
		m.queued = append(m.queued, s)
	}
}

func (m *matchModel) post(match weft.Match) {
	r := postedRecv{match: match, buf: make([]byte, modelMaxLen)}
	r.req = m.W.StartRecv(match, weft.Bytes(r.buf))
	if s, ok := m.takeQueued(match); ok {
		m.meet(s, r)
	} else {
		m.posted = append(m.posted, r)
	}
}

func (m *matchModel) claim(match weft.Match) {
	s, expected := m.takeQueued(match)
	got, ok := m.W.TryClaim(match)
	equal(m.T, "result of TryClaim", ok, expected)
	if ok {
		equal(m.T, "status", got.Status, s.Status)
		testbed.CheckPattern(m.T, m.Read(got), s.seed)
		m.Wait(s.req)
	}
}

func (m *matchModel) cancel(i int) {
	want(m.T, errOf(m.posted[i].req.Wait(ended)), context.Canceled)
	m.posted = slices.Delete(m.posted, i, i+1)
}

// fewBits draws from eight values, which differ in the lowest, a middle and the highest bit.
func fewBits(rng *rand.Rand) uint64 { return rng.Uint64() & (1 | 1<<32 | 1<<63) }

func TestMatchingAgreesWithTwoLists(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		server.W.Handle(0, func(*weft.Message) {})
		var clients, served [2]side
		for i := range clients {
			clients[i], served[i] = server.Connect()
		}
		model := matchModel{side: server.Side}
		rng := testbed.Rand(3)
		for step := range tr.Scale(1600) {
			match := weft.Match{
				Tag:    weft.Tag(fewBits(rng)),
				Ignore: []weft.Mask{0, 0, weft.Mask(fewBits(rng)), weft.AnyTag}[rng.IntN(4)],
				From:   []*weft.Endpoint{nil, served[0].E, served[1].E}[rng.IntN(3)],
			}
			// Sends and receives take turns at being ahead.
			switch n := rng.IntN(10); {
			case n < 2+4*(step/50%2):
				i := rng.IntN(len(clients))
				model.send(clients[i], weft.Status{Tag: match.Tag, Len: testbed.Spread(rng, modelMaxLen), From: served[i].E}, step)
			case n < 8:
				model.post(match)
			case n == 8:
				model.claim(match)
			case len(model.posted) > 0:
				model.cancel(rng.IntN(len(model.posted)))
			}
		}
		for len(model.posted) > 0 {
			model.cancel(0)
		}
		for range len(model.queued) + 1 {
			model.claim(anyMessage)
		}
	})
}

func TestHundredThousandPostedReceives(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		n := many(tr, 100_000)
		buf, reqs := make([]byte, 8*n), make([]weft.Request, n)
		for i := range n {
			reqs[i] = b.W.StartRecv(weft.Match{Tag: weft.Tag(i)}, weft.Bytes(buf[8*i:][:8]))
		}
		for i := n - 1; i >= 0; i-- {
			a.E.StartSend(weft.Tag(i), weft.Bytes(word(i)), weft.More)
		}
		check(t, weft.WaitAll(b.Ctx, reqs...))
		for i := range n {
			equal(t, "payload", wordAt(buf[8*i:]), i)
		}
	})
}

func TestTagsAndHandlerIDsAreApart(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		b.W.Handle(2, func(*weft.Message) { t.Error("a tagged message reached a handler") })
		check(t, a.E.SendActive(a.Ctx, 1, nil, []byte("active")))
		a.Send(2, nil)
		equal(t, "tag", b.Claim(anyMessage).Tag, 2)
		if _, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatal("an active message matched a tag")
		}
	})
}
