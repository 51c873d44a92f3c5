//go:build cuda && linux

package gpu

import (
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// largest is more than a peer's GPU has credit for.
const largest = 9<<20 + 3

var (
	sizes = []int{0, 1, 8, 5000, 70_000, 1<<20 + 1, largest}

	allPlaces = slices.Concat(directions, [][2]place{{shared, gpu1}, {gpu1, shared}, {part, part}, {virtual, gpu0}, {gpu2, gpu0}, {gpu0, gpu2}})

	noise  = testbed.Pattern(largest+4096, 1)
	poison = testbed.Poisoned(largest + 128)
)

func init() {
	if rig.Race {
		allPlaces = directions
	}
}

// data is size bytes that differ from seed to seed.
func data(size, seed int) []byte { return noise[seed%4096:][:size] }

// expectOnly checks that m has the data, and poison behind it.
func (m store) expectOnly(data []byte) {
	m.t.Helper()
	m.expect(slices.Concat(data, poison[:64]))
}

func (m store) poisoned(size int) store {
	m.write(poison[:min(size+64, m.size)])
	return m
}

var messages = scene("messages", func(s *side) {
	m := s.store(largest+64, readWrite)
	for i, size := range sizes {
		for j, flag := range []weft.Flag{0, weft.Sync, weft.FreeSoon} {
			want, expected := data(size, 3*i+j), (i+j)%2 == 0
			if size == largest && flag != 0 {
				continue
			}
			if s.leads {
				if m.write(want); expected {
					s.meet()
				}
				sent := s.E.StartSend(tagData, m.first(size), flag)
				if !expected {
					s.meet()
				}
				s.Wait(sent)
				continue
			}
			if m.poisoned(size); !expected {
				s.meet()
			}
			received := s.startRecv(m.all())
			if expected {
				s.meet()
			}
			if got := s.Wait(received).Len; got != size {
				s.T.Fatalf("received %d bytes of %d", got, size)
			}
			m.expectOnly(want)
		}
	}
	for _, size := range []int{100, 3 << 20} {
		if s.leads {
			m.write(data(size, 0))
			s.Wait(s.E.StartSend(tagData, m.first(size)))
		} else {
			testbed.Want(s.T, s.result(s.startRecv(m.poisoned(size).first(size/2))), weft.ErrTruncated)
			m.expectOnly(data(size/2, 0))
		}
	}
})

func TestMessages(t *testing.T) { playAll(t, everywhere, messages, allPlaces) }

// A call's data is read into the server's memory, and is its answer.
var calls = scene("calls", func(s *side) {
	m, arrived := s.store(largest+64, readWrite), make(chan *weft.Message, 1)
	s.W.Handle(1, func(call *weft.Message) { arrived <- call.Keep() })
	s.meet()
	if !s.leads {
		for i, size := range sizes {
			for _, isCall := range []bool{false, true, true} {
				message := <-arrived
				s.Wait(message.StartRecv(m.poisoned(size).all()))
				if m.expectOnly(data(size, i)); isCall {
					s.Wait(message.StartReply(m.first(size)))
				}
			}
		}
		return
	}
	reply := s.store(largest+64, 0)
	for i, size := range sizes {
		m.write(data(size, i))
		s.Wait(s.E.StartActive(1, []byte("header"), m.first(size)))
		if got := s.Wait(s.E.StartCall(1, nil, m.first(size), reply.poisoned(size).all())).Len; got != size {
			s.T.Fatalf("an answer of %d bytes, want %d", got, size)
		}
		reply.expectOnly(data(size, i))
		err := s.result(s.E.StartCall(1, nil, m.first(size), reply.poisoned(size).first(size/2)))
		if reply.expectOnly(data(size/2, i)); size > 0 {
			testbed.Want(s.T, err, weft.ErrTruncated)
		}
	}
})

func TestActiveMessagesAndCalls(t *testing.T) {
	playAll(t, everywhere, calls, allPlaces[:min(4, len(allPlaces))])
}

// The owner looks at its memory as soon as it is told to, so each of the ways to
// order a put must have waited for the GPU.
var putsAndGets = scene("puts-and-gets", func(s *side) {
	m := s.store(largest+128, readWrite)
	var remote *weft.Remote
	if s.leads {
		remote = s.Open(s.Recv(tagKey))
		defer remote.Close()
	} else {
		s.Send(tagKey, m.Key())
	}
	for i, size := range sizes {
		for j, way := range []string{"flush", "fence", "sync"} {
			want := data(size, 3*i+j)
			if !s.leads {
				m.poisoned(size + 7)
				s.meet()
				s.Recv(tagData)
				m.expectOnly(slices.Concat(poison[:7], want))
				s.meet()
				continue
			}
			m.write(want)
			s.meet()
			switch way {
			case "flush":
				put := remote.StartPut(7, m.first(size))
				s.Flush()
				s.Send(tagData, nil)
				s.Wait(put)
			case "fence":
				put := remote.StartPut(7, m.first(size))
				s.E.Fence()
				s.Send(tagData, nil)
				s.Wait(put)
			case "sync":
				s.Wait(remote.StartPut(7, m.first(size), weft.Sync))
				s.Send(tagData, nil)
			}
			s.Wait(remote.StartGet(7, m.poisoned(size).first(size)))
			m.expectOnly(want)
			s.meet()
		}
	}
})

func TestPutsAndGets(t *testing.T) { playAll(t, everywhere, putsAndGets, allPlaces) }

// pages returns count pages out of twice as many, in a random order.
func pages(count, size, seed int) (spans []weft.Span) {
	for _, i := range testbed.Rand(seed).Perm(2 * count)[:count] {
		spans = append(spans, weft.Span{Off: i * size, Len: size})
	}
	return spans
}

func gathered(b []byte, spans []weft.Span) (out []byte) {
	for _, s := range spans {
		out = append(out, b[s.Off:][:s.Len]...)
	}
	return out
}

// scattered returns size bytes of poison, with b in the spans.
func scattered(size int, b []byte, spans []weft.Span) []byte {
	out := slices.Clone(poison[:size])
	for _, s := range spans {
		b = b[copy(out[s.Off:][:s.Len], b):]
	}
	return out
}

// The two sides cut the same bytes differently.
var lists = scene("lists", func(s *side) {
	const count, size, total = 1200, 3000, 1200 * 3000
	here, there := pages(count, size, 1), pages(count/4, size*4, 2)
	m, want := s.store(2*total, readWrite), gathered(data(2*total, 0), here)
	noticed := make(chan struct{}, 1)
	s.W.Handle(2, func(*weft.Message) { noticed <- struct{}{} })
	notice := &weft.Notice{ID: 2}
	for _, through := range []string{"region", "lease"} {
		if !s.leads {
			exposed := m.poisoned(m.size).Region
			if through == "lease" {
				var err error
				exposed, err = m.Lease(there, readWrite)
				testbed.Check(s.T, err)
			}
			s.Send(tagKey, exposed.Key())
			<-noticed
			m.expect(scattered(m.size, want, there))
			<-noticed
			s.meet()
			continue
		}
		remote, spans := s.Open(s.Recv(tagKey)), there
		if through == "lease" {
			spans = []weft.Span{{Len: total}}
		}
		m.write(data(m.size, 0))
		s.Wait(remote.StartPutSpans(spans, m.Spans(here...), notice))
		s.Wait(remote.StartGetSpans(spans, m.poisoned(m.size).Spans(here...), notice))
		m.expect(scattered(m.size, want, here))
		testbed.Check(s.T, remote.Close())
		s.meet()
	}
	if s.leads {
		s.Wait(s.E.StartSend(tagData, m.Spans(here...)))
	} else {
		s.Wait(s.startRecv(m.poisoned(m.size).Spans(there...)))
		m.expect(scattered(m.size, want, there))
	}
})

func TestListsAndLeases(t *testing.T) { playAll(t, everywhere, lists, allPlaces) }

// More transfers are under way, in both directions, than there are chunks or lendings.
var crowd = scene("crowd", func(s *side) {
	const count = 150
	out, in := s.store(largest, readWrite), s.store(largest, readWrite)
	out.write(data(largest, 0))
	in.poisoned(largest)
	s.Send(tagKey, out.Key())
	remote := s.Open(s.Recv(tagKey))
	var requests []weft.Request
	rng, end := testbed.Rand(3), 0
	for i := range count {
		span := weft.Span{Off: end, Len: 1 + rng.IntN(2*(largest-end)/(count-i+1))}
		if end += span.Len; i%3 == 0 {
			requests = append(requests, remote.StartGet(span.Off, in.Spans(span)))
		} else {
			requests = append(requests, s.startRecv(in.Spans(span)), s.E.StartSend(tagData, out.Spans(span)))
		}
	}
	testbed.Check(s.T, weft.WaitAll(s.Ctx, requests...))
	in.expect(data(end, 0))
	s.meet()
})

func TestManyTransfersAtOnce(t *testing.T) {
	playAll(t, everywhere, crowd, append(directions, [2]place{virtual, virtual}))
}

// Close is a flush too.
var putAndClose = scene("put-and-close", func(s *side) {
	m := s.store(largest, readWrite)
	if s.leads {
		m.write(data(largest, 0))
		s.Wait(s.Open(s.Recv(tagKey)).StartPut(0, m.all()))
		testbed.Check(s.T, s.E.Close())
		return
	}
	s.Send(tagKey, m.Key())
	s.Await(s.E.Done())
	m.expect(data(largest, 0))
})

func TestPutsTakeEffectBeforeClose(t *testing.T) {
	for _, from := range []place{heap, gpu0} {
		playAll(t, across, putAndClose, [][2]place{{from, gpu0}})
	}
}

// A receive from any endpoint of several shards, and a message whose endpoint has ended.
func TestReceiveFromAnywhere(t *testing.T) {
	testbed.ForEach(t, across, func(t *testing.T, tr testbed.Transport) {
		cfg := tr.Config()
		cfg.Shards = 2
		client, server := testbed.ListenWith(t, tr, cfg).Connect()
		s := &side{Side: server, place: gpu0}
		defer s.close()
		m := s.store(largest, 0)
		for i, size := range []int{8, 3 << 20, 100} {
			sent := client.E.StartSend(tagData, weft.Bytes(data(size, i)))
			if size == 100 {
				testbed.Check(t, client.E.Close())
			}
			s.Wait(s.W.StartRecv(weft.Match{Tag: tagData}, m.poisoned(size).all()))
			m.expectOnly(data(size, i))
			client.Wait(sent)
		}
	})
}
