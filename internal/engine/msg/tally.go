package msg

// What Stats says of the calls that a worker serves.

import (
	"fmt"
	"strconv"

	"github.com/weft-hpc/weft/internal/base/count"
)

// maxLabels is how many ids get a label of their own: the first that are given a handler.
const maxLabels = 256

// An ending says what became of a call at its server.
type ending uint8

const (
	endedAnswered ending = iota
	endedFailed
	endedNotRun
	endedAbandoned
	endings
)

// Users rely on these names.
var endingNames = [endings]string{"answered", "failed", "not_run", "abandoned"}

// A tally counts one shard's calls under one label.
type tally struct {
	label            string
	waiting, running int64
	ended            [endings]uint64
}

// label reports whether an id has a label of its own, and gives it one if any is left.
func (d *Domain) label(id uint16) bool {
	if len(d.labelled) < maxLabels {
		d.labelled[id] = true
	}
	return d.labelled[id]
}

func (s *Shard) tallyOf(id uint16, labelled bool) *tally {
	if !labelled {
		return s.noHandler.tally
	}
	if s.tallies[id] == nil {
		s.tallies[id] = &tally{label: strconv.Itoa(int(id))}
	}
	return s.tallies[id]
}

// AddStats adds the shard's figures to those of Stats.
func (s *Shard) AddStats(counters map[string]uint64, gauges map[string]int64) {
	gauges["buffered_bytes"] += s.pool.Held()
	gauges["posted_receives"] += int64(s.posted.Len())
	counters["handler_panics"] += s.handlerPanics
	counters["unhandled_dropped"] += s.unhandledDropped
	s.noHandler.tally.addTo(counters, gauges)
	for _, t := range s.tallies {
		t.addTo(counters, gauges)
	}
}

func (t *tally) addTo(counters map[string]uint64, gauges map[string]int64) {
	gauges[count.Labelled("calls_waiting", "id", t.label)] += t.waiting
	gauges[count.Labelled("calls_running", "id", t.label)] += t.running
	for i, name := range endingNames {
		counters[fmt.Sprintf("calls_ended{id=%q,outcome=%q}", t.label, name)] += t.ended[i]
	}
}
