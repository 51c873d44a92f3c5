package shmem

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// Broadcast copies the data of the member with rank root in t to the data of the
// others, which must have the same length.
//
// The first time that a team broadcasts so many bytes from that root, every member
// waits for all the others, to see that they agree. When it does so again, the root
// returns as soon as its data is on the way, and the others wait only for the data; in a
// team on one host, that goes for up to 128 KiB. If members on one host then disagree,
// those that did not wait get the error from the team's next call in which all do. In a
// team of several hosts such a disagreement ends the job.
//
// Like all collectives it takes ordinary slices, of any type without pointers.
// Only a barrier also completes puts.
func Broadcast[T any](t *Team, root int, data []T) error {
	return named("Broadcast", t.collective(func() error {
		c, problem := call{op: opBroadcast, size: root, n: len(bytesOf(data))}, checkType[T]()
		if problem == nil && t.WorldRank(root) < 0 {
			problem = errorOf(weft.ErrAccess, "there is no rank %d in a team of %d", root, t.Size())
		}
		if problem != nil {
			return t.agree(c, problem)
		}
		agreed := t.agreed.has(c)
		err := t.broadcast(root, bytesOf(data), agreed)
		if err == nil && !agreed {
			t.agreed.add(c)
		}
		return err
	}))
}

// broadcast runs ahead, as far as it can, if the members are trusted to agree.
func (t *Team) broadcast(root int, data []byte, trusted bool) error {
	c := call{op: opBroadcast, size: root, n: len(data)}
	if t.flat() && trusted && len(data) <= minPayload {
		return t.area.broadcastAhead(c, root, data)
	}
	if t.flat() || !trusted {
		if err := t.open(c); err != nil {
			return err
		}
	}
	if t.flat() {
		return t.area.broadcast(root, data)
	}
	return t.spread(c, root, data)
}

// A broadcastSet is the broadcasts that a team has agreed on lately.
type broadcastSet struct {
	last call // spares a loop the look-up
	all  map[call]bool
}

func (s *broadcastSet) has(c call) bool {
	if c != s.last && !s.all[c] {
		return false
	}
	s.last = c
	return true
}

func (s *broadcastSet) add(c call) {
	const most = 1024
	if s.all == nil || len(s.all) == most {
		s.all = make(map[call]bool)
	}
	s.all[c] = true
}

// spread is a broadcast between hosts. It goes in pieces, so that all levels work at once.
func (t *Team) spread(c call, root int, data []byte) error {
	const pieceSize = 512 << 10
	home, _ := slices.BinarySearch(t.leaders.ranks, t.leaderOf[root])
	atHome, leads := home == t.hosts.mine, t.leads(t.rank)
	mine := label{digest: c.digest()}
	if leads {
		mine.history = t.spreader.begin(mine.digest)
	}
	for first := true; first || len(data) > 0; first = false {
		piece := data[:min(len(data), pieceSize)]
		data = data[len(piece):]
		var err error
		if t.area != nil && atHome {
			err = t.area.broadcastAhead(c, slices.Index(t.area.ranks, root), piece)
		}
		if err == nil && leads {
			err = t.spreadAmongLeaders(mine, home, piece)
		}
		if err == nil && t.area != nil && !atHome {
			err = t.area.broadcastAhead(c, 0, piece)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// spreadAmongLeaders passes a piece down a binary tree.
func (t *Team) spreadAmongLeaders(mine label, root int, piece []byte) error {
	g, none := t.leaders, weft.Bytes(nil)
	g.channel = channelSpread
	if t.spreader.run.shares(time.Since(epoch), len(piece)) {
		g.flags = weft.More
	}
	defer func() { t.spreader.run.left = time.Since(epoch) }()
	n := len(g.ranks)
	place := (g.me - root + n) % n
	if place > 0 {
		parent := (root + (place-1)/2) % n
		t.spreader.await(g.ranks[parent])
		err := g.swap(nobody, none, parent, t.mailbox.room(piece))
		t.spreader.await(nobody)
		if err != nil {
			return err
		}
		if l := t.mailbox.unpack(mine, piece); l != mine {
			return t.diverged(differ(t.pe.rank, mine.digest, t.WorldRank(g.ranks[parent]), l.digest))
		}
	}
	if 2*place+1 >= n {
		return nil
	}
	message := t.mailbox.pack(mine, piece)
	send := func(place int) step {
		if place >= n {
			return g.start(nobody, none, nobody, none)
		}
		child := (root + place) % n
		t.spreader.serve(t.WorldRank(g.ranks[child]))
		return g.start(child, message, nobody, none)
	}
	left, right := send(2*place+1), send(2*place+2)
	err := cmp.Or(g.finish(left), g.finish(right))
	if g.flags == 0 {
		push(t.pe.worker) // The worker would hold back the last of several broadcasts in a row.
	}
	return err
}

// A broadcastRun is broadcasts that follow each other at once. Short ones are many times faster
// if they share packets, but the last may then wait for a few ticks. So they share only once the
// run has lasted longer than that.
type broadcastRun struct{ began, left time.Duration }

// shares reports whether a piece that comes now may wait for the next.
func (r *broadcastRun) shares(now time.Duration, size int) bool {
	const gap, longest = 5 * time.Microsecond, 64 << 10
	if now-r.left > gap {
		r.began = now
	}
	return size <= longest && now-r.began > 4*tuning.Tick
}

// differ describes two PEs' calls, or else an earlier mismatch.
func differ(rank int, d digest, otherRank int, other digest) error {
	if d == other {
		return errEarlierMismatch
	}
	called := "something else"
	if other != (digest{}) {
		called = other.call().String()
	}
	return fmt.Errorf("the PEs disagree: rank %d called %v, but rank %d called %s", rank, d.call(), otherRank, called)
}

// A spreader finds the mismatches that a leader's broadcasts do not wait to see. A wrong message
// shows in its label, and one that nobody received in the history of the next agreement. That
// leaves a leader that waits for a message which its parent will never send. It asks, after a while.
type spreader struct {
	mu      sync.Mutex
	turn    uint64         // counts the leader's agreements and broadcasts
	current digest         // of this turn, if it is a broadcast
	history uint64         // a hash of the broadcasts and their turns
	served  map[int]uint64 // by world rank, the last turn in which it was sent a piece

	awaited int    // the member from which a piece is due, or nobody
	noticed uint64 // the turn in which the last look found it waiting

	run broadcastRun // Only the team's collective call uses it.
}

// begin starts a broadcast, or an agreement if d is zero, and returns the history.
func (s *spreader) begin(d digest) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	s.current = d
	if d != (digest{}) {
		s.history = mix(s.history+s.turn, d)
	}
	return s.history
}

func (s *spreader) await(member int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.awaited = member
}

func (s *spreader) serve(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served[rank] = s.turn
}

// An inquiry is the header of activeInquiry.
type inquiry struct {
	team, from uint64
	turn       uint64
	digest
}

// inquiryTime is how often a PE looks for broadcasts that have stalled.
const inquiryTime = 500 * time.Millisecond

// inquire asks after every broadcast that was waiting at the last look too.
func (pe *PE) inquire() {
	pe.spreading.Range(func(_, team any) bool {
		t := team.(*Team)
		s := &t.spreader
		s.mu.Lock()
		awaited, stalled := s.awaited, s.awaited != nobody && s.noticed == s.turn
		q := inquiry{from: uint64(pe.rank), turn: s.turn, digest: s.current}
		s.noticed = s.turn
		s.mu.Unlock()
		if stalled {
			q.team = uint64(t.members[awaited].id)
			// The tree tells of a PE that cannot be reached.
			if ep, err := pe.dial(t.WorldRank(awaited)); err == nil {
				_ = ep.SendActive(pe.ctx, activeInquiry, bytesOf([]inquiry{q}), nil)
			}
		}
		return true
	})
}

// onInquiry is the handler of activeInquiry.
func (pe *PE) onInquiry(m *weft.Message) {
	header := make([]inquiry, 1)
	copy(bytesOf(header), m.Header)
	q := header[0]
	team, ok := pe.spreading.Load(teamID(q.team))
	if !ok {
		return
	}
	s := &team.(*Team).spreader
	s.mu.Lock()
	theirs := s.current
	if s.turn > q.turn {
		theirs = digest{}
	}
	passedOver := s.turn >= q.turn && theirs != q.digest && s.served[int(q.from)] < q.turn
	s.mu.Unlock()
	if passedOver {
		why := differ(int(q.from), q.digest, pe.rank, theirs).Error()
		go pe.fail(pe.rank, why) // It waits for the neighbours, which a handler should not.
	}
}
