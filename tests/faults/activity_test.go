package faults

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// An activity is one way to use an endpoint. Both halves check all that arrives,
// and take the round's number as the seed of their data.
type activity struct {
	name         string
	lead, follow func(*session) error // follow is nil if the leader works alone
}

const (
	tagData weft.Tag = iota
	tagRound
	tagKey

	large  = 2 << 20 // several copies and frames on any transport
	medium = 100 << 10
	burst  = 64
)

var activities = []activity{
	message("short", 8),
	message("eager", 3000),
	message("fragments", medium),
	message("early", medium, weft.FreeSoon),
	message("sync", 8, weft.Sync),
	message("rendezvous", large),
	{"mapped", (*session).sendMapped, func(s *session) error { return s.receive(large) }},
	{"scattered", (*session).sendScattered, (*session).receiveScattered},
	{"burst", (*session).sendBurst, (*session).receiveBurst},
	{"active", (*session).sendActive, (*session).receiveActive},
	{"stream", (*session).write, (*session).read},
	{"open", (*session).reopen, nil},
	{"put-alloc", func(s *session) error { return s.putAndGet(s.remotes[0]) }, nil},
	{"put-register", func(s *session) error { return s.putAndGet(s.remotes[1]) }, nil},
	{"atomics", (*session).count, nil},
}

// everything names all activities in turn.
const everything = "everything"

// A half is a side's part in an activity.
type half string

const (
	lead   half = "lead"
	follow half = "follow"
)

var halves = []half{lead, follow}

func (h half) other() half { return halves[1-slices.Index(halves, h)] }

// A session is one side of an endpoint on which activities run.
type session struct {
	testbed.Side
	half    half
	buf     []byte
	regions [2]*weft.Region // allocated and registered: large bytes, and then a counter
	keys    [2][]byte       // of the peer's
	remotes [2]*weft.Remote
	active  chan *weft.Message
	counted uint64

	round int
	done  atomic.Int64 // rounds, for other goroutines
	stop  atomic.Bool
}

func newSession(side testbed.Side, h half) *session {
	s := &session{Side: side, half: h, buf: make([]byte, large), active: make(chan *weft.Message, 1)}
	s.W.Handle(0, func(m *weft.Message) { s.active <- m.Keep() })
	for i, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
		s.regions[i] = s.Region(memory, large+8, weft.RemoteAll)
		s.Send(tagKey, s.regions[i].Key())
		s.keys[i] = s.Recv(tagKey)
		s.remotes[i] = s.Open(s.keys[i])
	}
	s.Send(tagKey, nil) // Neither side goes on, and perhaps dies, while the other still opens.
	s.Recv(tagKey)
	return s
}

func (s *session) close() {
	for _, r := range s.regions {
		testbed.Check(s.T, r.Close())
	}
}

// play repeats an activity until either side sets stop, or a call fails.
func (s *session) play(name string) error {
	chosen := slices.DeleteFunc(slices.Clone(activities), func(a activity) bool { return name != everything && name != a.name })
	for {
		a := chosen[s.round%len(chosen)]
		last, err := s.playRound(a)
		if err != nil {
			return fmt.Errorf("%s, round %d: %w", a.name, s.round, err)
		}
		s.round++
		if s.done.Add(1); last {
			s.stop.Store(false)
			return nil
		}
	}
}

// playRound ends with an exchange in which each side says whether it wants to stop.
func (s *session) playRound(a activity) (last bool, err error) {
	if s.half == lead {
		err = a.lead(s)
	} else if a.follow != nil {
		err = a.follow(s)
	}
	if err != nil {
		return false, err
	}
	var mine, theirs [1]byte
	if s.stop.Load() {
		mine[0] = 1
	}
	if err = s.E.Send(s.Ctx, tagRound, mine[:]); err == nil {
		_, err = s.E.Recv(s.Ctx, tagRound, theirs[:])
	}
	return mine[0]|theirs[0] != 0, err
}

func message(name string, size int, flags ...weft.Flag) activity {
	return activity{
		name,
		func(s *session) error { return s.send(weft.Bytes(testbed.Fill(s.buf[:size], s.round)), flags...) },
		func(s *session) error { return s.receive(size) },
	}
}

func (s *session) send(data weft.Buffer, flags ...weft.Flag) error {
	return weft.WaitAll(s.Ctx, s.E.StartSend(tagData, data, flags...))
}

func (s *session) receive(size int) error {
	_, err := s.E.Recv(s.Ctx, tagData, s.buf)
	return intact(err, s.buf[:size], s.round)
}

func (s *session) sendMapped() error {
	return s.send(weft.Bytes(testbed.Fill(s.regions[0].Bytes()[:large], s.round)))
}

func (s *session) sendScattered() error {
	return s.send(weft.Vector(slices.Collect(slices.Chunk(testbed.Fill(s.buf, s.round), 5000))...))
}

func (s *session) receiveScattered() error {
	into := weft.Vector(slices.Collect(slices.Chunk(s.buf, 7000))...)
	return intact(weft.WaitAll(s.Ctx, s.W.StartRecv(weft.Match{Tag: tagData, From: s.E}, into)), s.buf, s.round)
}

// A burst is more than an endpoint's own credit.
func (s *session) sendBurst() error {
	var sends []weft.Request
	for part := range slices.Chunk(testbed.Fill(s.buf[:burst<<10], s.round), 1<<10) {
		sends = append(sends, s.E.StartSend(tagData, weft.Bytes(part), weft.More))
	}
	return weft.WaitAll(s.Ctx, sends...)
}

func (s *session) receiveBurst() error {
	for part := range slices.Chunk(s.buf[:burst<<10], 1<<10) {
		m, err := s.W.Claim(s.Ctx, weft.Match{Tag: tagData, From: s.E})
		if err == nil {
			_, err = m.Recv(s.Ctx, part)
		}
		if err != nil {
			return err
		}
	}
	return intact(nil, s.buf[:burst<<10], s.round)
}

func (s *session) sendActive() error {
	testbed.Fill(s.buf, s.round)
	return s.E.SendActive(s.Ctx, 0, s.buf[:100], s.buf)
}

func (s *session) receiveActive() error {
	select {
	case m := <-s.active:
		_, err := m.Recv(s.Ctx, s.buf)
		return intact(intact(err, m.Header, s.round), s.buf, s.round)
	case <-s.E.Done():
		return s.E.Err()
	case <-s.Ctx.Done():
		return context.Cause(s.Ctx)
	}
}

func (s *session) write() error {
	_, err := s.E.Conn().Write(testbed.Fill(s.buf, s.round))
	return err
}

func (s *session) read() error {
	_, err := io.ReadFull(s.E.Conn(), s.buf)
	return intact(err, s.buf, s.round)
}

func (s *session) reopen() error {
	r, err := s.E.Open(s.Ctx, s.keys[s.round%2])
	if err != nil {
		return err
	}
	return r.Close()
}

func (s *session) putAndGet(r *weft.Remote) error {
	if err := cmp.Or(r.Put(s.Ctx, 0, testbed.Fill(s.buf, s.round)), s.E.Flush(s.Ctx)); err != nil {
		return err
	}
	return intact(r.Get(s.Ctx, 0, testbed.Poison(s.buf)), s.buf, s.round)
}

func (s *session) count() error {
	for _, r := range s.remotes {
		err := weft.Update(s.Ctx, r, large, weft.Add, uint64(1))
		s.E.Fence()
		old, fetchErr := weft.Fetch(s.Ctx, r, large, weft.Add, uint64(1))
		if err := cmp.Or(err, fetchErr); err != nil {
			return err
		}
		if old != s.counted+1 {
			return fmt.Errorf("the counter is %d, want %d", old, s.counted+1)
		}
	}
	s.counted += 2
	return nil
}
