package msg

// A blocking receive from any endpoint first roams: it is posted in one shard at a
// time, among those that have had messages lately, while it polls there. That costs
// little more than a receive that names its endpoint. Only one that has to wait
// longer leaves a stub in every shard.

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// coolAfter is how many visits in a row a shard may disappoint before it is no longer polled.
const coolAfter = 4096

// errRoamOn ends the receive of a roamer whose message was lost.
var errRoamOn = errors.New("the message was lost")

// heat has roamers visit the shard.
func (s *Shard) heat() {
	s.misses = 0
	if !s.warm.Load() {
		s.warm.Store(true)
	}
}

// recvAnywhere is a blocking receive or claim whose shard is not known.
func (d *Domain) recvAnywhere(ctx context.Context, m Match, buf layout.Buffer, into *Claimed) (progress.Status, error) {
	var roamer progress.Roamer
	for goOn := m.From == nil && d.fix() == nil; goOn; {
		shards := *d.shards.Load()
		first, warm := d.firstToVisit(shards, m)
		goOn = false
		for i := range shards {
			s := shards[(first+i)%len(shards)]
			if !s.warm.Load() {
				continue
			}
			s.loop.Lock()
			r, polled := s.visit(&roamer, m, buf, into, warm == 1)
			if r == nil {
				s.loop.Unlock()
				goOn = goOn || polled
				continue
			}
			if st, err := s.loop.RunAndUnlock(ctx, &r.Op); err == nil || !errors.Is(err, errRoamOn) {
				return st, err
			}
		}
		goOn = goOn && !roamer.Tired()
	}
	return d.startAnywhere(m, buf, into).Wait(ctx)
}

// firstToVisit returns the shard whose match has waited longest, or else each in its
// turn. It also returns how many are warm.
func (d *Domain) firstToVisit(shards []*Shard, m Match) (first, warm int) {
	for i, s := range shards {
		if s.warm.Load() {
			first, warm = i, warm+1
		}
	}
	if warm < 2 {
		return first, warm
	}
	first = int(d.roamings.Add(1) % uint32(len(shards)))
	oldest := time.Duration(math.MaxInt64)
	for i, s := range shards {
		if !s.warm.Load() {
			continue
		}
		s.loop.Lock()
		if found := s.findMessage(m); found != nil && found.arrivedAt < oldest {
			oldest, first = found.arrivedAt, i
		}
		s.loop.Unlock()
	}
	return first, warm
}

// visit returns a receive that has a message or has failed, or else whether it has polled.
func (s *Shard) visit(roamer *progress.Roamer, m Match, buf layout.Buffer, into *Claimed, alone bool) (_ *receive, polled bool) {
	r := s.startReceive(m, buf, into)
	polled = r.entry.Queued() && s.misses < coolAfter
	if polled {
		roamer.Visit(s.loop, &r.Op, alone)
	}
	if !r.entry.Queued() {
		s.misses = 0
		return r, polled
	}
	s.posted.Remove(&r.entry)
	r.free()
	s.misses++
	if s.misses == coolAfter {
		roamer.Leave(s.loop)
	}
	// A shard that has messages stays warm, so that roamers find them.
	if s.misses >= coolAfter && s.unexpected.Empty() {
		s.warm.Store(false)
	}
	return nil, polled
}
