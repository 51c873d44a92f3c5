package shmem

import (
	"cmp"
	"errors"
	"slices"
	"sync"
)

// A Team is an ordered set of PEs that make collective calls together. Every
// member makes the same calls in the same order. Calls on one team take turns
// within a PE; calls on different teams may run at the same time.
//
// The nil Team, which [Team.Split] gives to a PE that stays out, has no members.
type Team struct {
	pe      *PE
	rank    int
	members []member

	// The members on one host share an exchange area, and the first of them, their leader,
	// speaks for it. A member without an exchange area leads itself.
	leaderOf []int
	area     *exchangeArea
	leaders  group
	all      group
	hosts    layout
	spreader spreader
	small    int // the most bytes that travel with the agreement itself

	mu      sync.Mutex // held for the length of a collective
	closed  bool
	result  []byte  // of an agreement
	mailbox mailbox // a leader's
	scratch []byte
	blocks  []byte // everybody's, in a short all-to-all
	records []byte // everybody's and then this member's, at the start of a collect
	agreed  broadcastSet
}

type member struct {
	world int    // its rank there
	id    teamID // what it calls the team
}

// newTeam is collective over the members, of which this PE is one.
func newTeam(pe *PE, members []member) (*Team, error) {
	t := &Team{pe: pe, members: members, leaderOf: make([]int, len(members))}
	t.rank = slices.IndexFunc(members, func(m member) bool { return m.world == pe.rank })
	t.all = t.groupOf(func(int) bool { return true })
	first := make(map[int]int)
	for rank, m := range members {
		if _, ok := first[pe.hosts[m.world]]; !ok {
			first[pe.hosts[m.world]] = rank
		}
		t.leaderOf[rank] = first[pe.hosts[m.world]]
	}
	if len(first) < len(members) {
		if err := t.shareAreas(); err != nil {
			return nil, err
		}
	}
	t.leaders = t.groupOf(t.leads)
	t.layOut()
	t.sizeAgreements()
	if t.leads(t.rank) && len(t.leaders.ranks) > 1 {
		t.mailbox, t.spreader.awaited, t.spreader.served = newMailbox(), nobody, make(map[int]uint64)
		pe.spreading.Store(members[t.rank].id, t)
	}
	return t, nil
}

func (t *Team) leads(rank int) bool { return t.leaderOf[rank] == rank }

// flat reports whether all members share one area.
func (t *Team) flat() bool { return t.area != nil && len(t.leaders.ranks) == 1 }

// Rank returns this PE's number in the team, from 0 to Size-1, or -1 for the nil Team.
func (t *Team) Rank() int {
	if t == nil {
		return -1
	}
	return t.rank
}

// Size returns the number of members.
func (t *Team) Size() int {
	if t == nil {
		return 0
	}
	return len(t.members)
}

// WorldRank returns the rank in the world of a member, or -1 if the team has no such rank.
func (t *Team) WorldRank(rank int) int {
	if rank < 0 || rank >= t.Size() {
		return -1
	}
	return t.members[rank].world
}

// collective runs f in this PE's turn on the team.
func (t *Team) collective(f func() error) error {
	if t == nil {
		return errNoTeam
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.pe.err(); err != nil {
		return err
	}
	if t.closed {
		return errTeamClosed
	}
	if err := f(); err != nil || t.area == nil {
		return err
	}
	return t.area.check()
}

// Barrier does what [PE.Quiet] does, and then waits until every member has called Barrier.
func (t *Team) Barrier() error {
	if err := t.collective(func() error { return t.synchronize(call{op: opBarrier}, nil) }); err != nil {
		return named("Barrier", err)
	}
	return t.pe.outstanding.takeError()
}

// Sync waits until every member has called Sync. Unlike [Team.Barrier] it completes
// no puts or atomics, so it costs no round trip to the PEs that they went to.
// Afterwards the members see what each had stored in its own copies, or completed.
func (t *Team) Sync() error {
	return named("Sync", t.collective(func() error { return t.agree(call{op: opSync}, nil) }))
}

// Split divides the team: the members that pass the same color form a new team,
// in the order of their keys and then of their ranks in t. A member that passes a
// negative color gets nil. Split is collective over t.
func (t *Team) Split(color, key int) (*Team, error) {
	type wish struct{ color, key, world, id int64 }
	var team *Team
	err := t.collective(func() error {
		mine := []wish{{int64(color), int64(key), int64(t.pe.rank), int64(t.pe.lastTeam.Add(1))}}
		parts, err := t.gatherParts(call{op: opSplit}, bytesOf(mine))
		if err != nil || color < 0 {
			return err
		}
		var wishes []wish
		for _, part := range parts {
			if w := elementsOf[wish](part)[0]; w.color == int64(color) {
				wishes = append(wishes, w)
			}
		}
		slices.SortStableFunc(wishes, func(a, b wish) int { return cmp.Compare(a.key, b.key) })
		members := make([]member, len(wishes))
		for i, w := range wishes {
			members[i] = member{int(w.world), teamID(w.id)}
		}
		team, err = newTeam(t.pe, members)
		return err
	})
	if err != nil {
		return nil, named("Split", err)
	}
	return team, nil
}

// Close frees a team that [Team.Split] made. It is collective over the team, and
// does nothing for the nil Team. Teams split from t live on. [PE.Close] frees
// whichever teams are left, and it alone ends [PE.World] and [PE.Host].
func (t *Team) Close() error {
	if t == nil {
		return nil
	}
	if t == t.pe.world || t == t.pe.host {
		return named("Close", errors.New("the world and host teams end only with the PE"))
	}
	return named("Close", t.collective(func() error {
		if err := t.agree(call{op: opCloseTeam}, nil); err != nil {
			return err
		}
		defer t.discard()
		if t.area == nil {
			return nil
		}
		return t.area.leave()
	}))
}

// discard frees the team, in which no member may be making a call.
func (t *Team) discard() {
	if t.area != nil {
		t.area.release()
	}
	t.pe.spreading.Delete(t.members[t.rank].id)
	t.closed, t.area, t.scratch = true, nil, nil
}

// spare returns n bytes for the current collective.
func (t *Team) spare(n int) []byte {
	const keep = 4 << 20
	if n > keep {
		return aligned(n)
	}
	if n > len(t.scratch) {
		t.scratch = aligned(n)
	}
	return t.scratch[:n]
}
