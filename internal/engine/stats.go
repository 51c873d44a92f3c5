package engine

import (
	"slices"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// addToTotals brings the shard's totals up to date with the endpoint.
func (e *Endpoint) addToTotals() {
	totals, name := e.shard.totals, e.conn.Route.Caps.Name
	if totals[name] == nil {
		totals[name] = new(count.Set)
	}
	totals[name].AddSince(&e.conn.Counts, &e.counted)
}

// Stats returns a snapshot of the counters and gauges. Users rely on their names.
func (w *Worker) Stats() (counters map[string]uint64, gauges map[string]int64) {
	counters = map[string]uint64{"registration_failures": 0}
	gauges = map[string]int64{"regions": int64(w.Regions.Len())}
	w.mu.Lock()
	shards := slices.Clone(w.shards)
	w.mu.Unlock()
	for _, s := range shards {
		s.addStats(counters, gauges)
	}
	w.Messages.Gauges(gauges)
	w.node.AddCounters(counters)
	w.node.LaneStats(counters, gauges)
	w.node.FabricStats(counters, gauges)
	return counters, gauges
}

// addStats takes the lock for a few endpoints at a time. Each moves to the back
// of the list once it is counted, so that others may come and go meanwhile.
func (s *Shard) addStats(counters map[string]uint64, gauges map[string]int64) {
	const batch = 256
	s.counting.Lock()
	defer s.counting.Unlock()
	s.Loop.Lock()
	defer s.Loop.Unlock()
	for n := s.load.Load(); n > 0 && !s.endpoints.Empty(); n-- {
		e := s.endpoints.First()
		e.addToTotals()
		if e.member.MoveToBack(); n%batch == 0 {
			s.Loop.Unlock()
			s.Loop.Lock()
		}
	}
	for name, totals := range s.totals {
		totals.AddTo(counters, gauges, name)
	}
	s.messages.AddStats(counters, gauges)
	gauges["fragments"] += int64(s.transfers.Fragments())
	gauges["registrations"] += s.transfers.Registrations
}

// Stats returns the endpoint's share of the worker's figures.
func (e *Endpoint) Stats() (counters map[string]uint64, gauges map[string]int64) {
	counters, gauges = make(map[string]uint64), make(map[string]int64)
	l := &e.conn
	l.Loop.Lock()
	defer l.Loop.Unlock()
	l.Counts.AddTo(counters, gauges, e.peer.Transport)
	e.Gauges(gauges)
	if b, ok := l.Link.(*bond.Bond); ok {
		b.Counts().AddTo(counters, gauges)
	}
	return counters, gauges
}
