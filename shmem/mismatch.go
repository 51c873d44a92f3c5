package shmem

import (
	"bytes"
	"errors"
	"fmt"
)

// A mismatch is members of a team making different calls, or one of them passing a
// bad argument. As a rule all see it at once, and tell each other what they called.
//
// The exception is a broadcast that runs ahead, where some members do not wait to
// see the others' calls. Those that do see the mismatch fail by themselves. It stays
// in the members' histories, so that the next call in which all wait fails for all.
// In a team of several hosts they no longer take the same steps by then, so the job ends.

var errEarlierMismatch = errors.New("the PEs disagreed about an earlier Broadcast, which some of them did not wait to find out")

// record adds a call to this member's history.
func (a *exchangeArea) record(d digest) { a.history = uint32(mix(uint64(a.history), d) >> 32) }

func mix(history uint64, d digest) uint64 {
	const odd = 0x9e3779b97f4a7c15 // spreads each bit over the upper half
	return ((history+d.what)*odd + d.n) * odd
}

// unaware reports whether some member has gone on from the current step, which all
// have published, without looking at more than its root's call.
func (a *exchangeArea) unaware() bool {
	for i := range a.ranks {
		c := a.cell(i, a.step)
		if root := c.call().size; c.waitsOn == waitsOnRoot && root < len(a.ranks) && a.cell(root, a.step).digest == c.digest {
			return true
		}
	}
	return false
}

// explain follows a mismatch, and finds its cause.
func (t *Team) explain(c call, problem error) error {
	const problemMark = "!"
	if a := t.area; a != nil {
		if err := a.check(); err != nil {
			return err
		}
		if t.flat() && a.unaware() {
			return t.explainAlone(problem)
		}
		a.history = 0
	}
	story := c.String()
	if problem != nil {
		story = problemMark + problem.Error()
	}
	stories, err := t.gatherParts(call{op: opExplain}, []byte(story))
	if problem != nil {
		return problem
	}
	if err != nil {
		return err
	}
	for rank, story := range stories {
		if text, ok := bytes.CutPrefix(story, []byte(problemMark)); ok {
			return fmt.Errorf("the collective call failed on rank %d: %s", t.WorldRank(rank), text)
		}
	}
	return t.disagreement(func(rank int) string { return string(stories[rank]) })
}

// explainAlone has only the cells to go by, since not all members would take part in more.
func (t *Team) explainAlone(problem error) error {
	if problem != nil {
		return problem
	}
	return t.disagreement(func(rank int) string { return t.area.cell(rank, t.area.step).call().String() })
}

func (t *Team) disagreement(called func(rank int) string) error {
	for other := t.Size() - 1; other > 0; other-- {
		if called(other) != called(0) {
			return fmt.Errorf("the PEs disagree: rank %d called %s, but rank %d called %s",
				t.WorldRank(0), called(0), t.WorldRank(other), called(other))
		}
	}
	return errEarlierMismatch
}
