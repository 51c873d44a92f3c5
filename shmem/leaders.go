package shmem

import (
	"github.com/weft-hpc/weft"
)

// Only a host's leader sends a collective's messages to other hosts, unless the data is so
// long that it pays to use every member's connections. This file is the leaders' agreement.

// A layout says how a team's members lie on hosts, which are in the order of their leaders.
type layout struct {
	ranks  []int // all members, host by host
	starts []int // for each host the index there of its leader, and then the end
	mine   int   // this member's host
	crowd  int   // the most members on one host
	inRuns bool  // ranks is in order
}

func (t *Team) layOut() {
	byLeader := make(map[int][]int)
	for rank, leader := range t.leaderOf {
		byLeader[leader] = append(byLeader[leader], rank)
	}
	l := layout{starts: []int{0}, inRuns: true}
	for host, leader := range t.leaders.ranks {
		if leader == t.leaderOf[t.rank] {
			l.mine = host
		}
		for _, rank := range byLeader[leader] {
			l.inRuns = l.inRuns && rank == len(l.ranks)
			l.ranks = append(l.ranks, rank)
		}
		l.starts, l.crowd = append(l.starts, len(l.ranks)), max(l.crowd, len(byLeader[leader]))
	}
	t.hosts = l
}

// on returns the members on a host.
func (l *layout) on(host int) []int { return l.ranks[l.starts[host]:l.starts[host+1]] }

// A label starts each message of an agreement or a broadcast between leaders.
type label struct {
	digest
	history uint64 // see spreader
}

// A mailbox holds the labels of the messages under way, and the payloads that are short.
type mailbox struct{ out, in []byte }

func newMailbox() mailbox {
	return mailbox{aligned(sizeOf[label]() + mostSmall), aligned(sizeOf[label]() + mostSmall)}
}

func labelled(box, payload []byte) weft.Buffer {
	if len(payload) > mostSmall {
		return weft.Vector(box[:sizeOf[label]()], payload)
	}
	return weft.Bytes(box[:sizeOf[label]()+len(payload)])
}

// pack returns the message of a label and a payload. It lasts until the next.
func (m mailbox) pack(l label, payload []byte) weft.Buffer {
	elementsOf[label](m.out)[0] = l
	if len(payload) <= mostSmall {
		copy(m.out[sizeOf[label]():], payload)
	}
	return labelled(m.out, payload)
}

// room returns where to receive a message, which unpack then completes.
func (m mailbox) room(payload []byte) weft.Buffer { return labelled(m.in, payload) }

// unpack returns the label of the message that has arrived. If that is the expected one, the payload is filled.
func (m mailbox) unpack(expected label, payload []byte) label {
	l := elementsOf[label](m.in)[0]
	if l == expected && len(payload) <= mostSmall {
		copy(payload, m.in[sizeOf[label]():])
	}
	return l
}

// A share gives a leader's data for the hosts from first to before end.
type share func(first, end int) []byte

// double is the leaders' agreement, by recursive doubling: in each step two leaders trade what
// they know of equal runs of hosts. A leader sends out, receives into in, and then calls absorb.
// Where the hosts are no power of two, some of the first leave their data with the next
// instead, and get the result back as the share of all hosts, which is not absorbed.
func (t *Team) double(d digest, out, in share, absorb func(first, end int)) (digest, error) {
	g := &t.leaders
	hosts, mine := len(g.ranks), label{d, t.spreader.begin(digest{})}
	power := floorPowerOfTwo(hosts)
	pairs := hosts - power
	trade := func(to, from, ourFirst, ourEnd, theirFirst, theirEnd int) error {
		var ours, theirs []byte
		if mine.digest != (digest{}) && to != nobody {
			ours = out(ourFirst, ourEnd)
		}
		if mine.digest != (digest{}) && from != nobody {
			theirs = in(theirFirst, theirEnd)
		}
		if err := g.swap(to, t.mailbox.pack(mine, ours), from, t.mailbox.room(theirs)); err != nil || from == nobody {
			return err
		}
		switch l := t.mailbox.unpack(mine, theirs); {
		case l.history != mine.history:
			return t.diverged(errEarlierMismatch)
		case l != mine:
			mine.digest = digest{}
		case len(theirs) > 0 && theirEnd-theirFirst < hosts:
			absorb(theirFirst, theirEnd)
		}
		return nil
	}

	me, paired := g.me, g.me < 2*pairs
	if paired && me%2 == 0 {
		// The result may land where this leader's own data is still being read.
		err := trade(me+1, nobody, me, me+1, 0, 0)
		if err == nil {
			err = trade(nobody, me+1, 0, 0, 0, hosts)
		}
		return mine.digest, err
	}
	place := me - pairs
	if paired {
		place = me / 2
		if err := trade(nobody, me-1, 0, 0, me-1, me); err != nil {
			return d, err
		}
	}
	firstOf := func(place int) int { return place + min(place, pairs) }
	for run := 1; run < power; run *= 2 {
		partner, ours := firstOf((place^run)+1)-1, place&^(run-1)
		theirs := ours ^ run
		if err := trade(partner, partner, firstOf(ours), firstOf(ours+run), firstOf(theirs), firstOf(theirs+run)); err != nil {
			return d, err
		}
	}
	if paired {
		return mine.digest, trade(me-1, nobody, 0, hosts, 0, 0)
	}
	return mine.digest, nil
}

// reduceAmongLeaders is double for a reduction. spare is as long as data.
func (t *Team) reduceAmongLeaders(d digest, data, spare []byte, combine combiner) (digest, error) {
	in := func(first, end int) []byte {
		if end-first == len(t.leaders.ranks) {
			return data
		}
		return spare
	}
	return t.double(d, func(int, int) []byte { return data }, in, func(first, _ int) {
		if first > t.leaders.me {
			combine(data, spare)
			return
		}
		combine(spare, data) // Both partners combine in the same order, to get the same bits.
		copy(data, spare)
	})
}

// scanAmongLeaders is double for a scan. It leaves in below the combination of the totals of the
// hosts before this one, unless that is the first. spare is twice as long as total, which it spoils.
func (t *Team) scanAmongLeaders(d digest, total, below, spare []byte, combine combiner) (digest, error) {
	me, theirs := t.leaders.me, spare[:len(total)]
	// The host before this one may wait for its own result.
	mine, previous := sum{data: below}, sum{data: spare[len(total):]}
	ofAll := func(some, all []byte) share {
		return func(first, end int) []byte {
			if end-first == len(t.leaders.ranks) {
				return all
			}
			return some
		}
	}
	return t.double(d, ofAll(total, previous.data), ofAll(theirs, below), func(_, end int) {
		combine(total, theirs)
		if end <= me {
			mine.add(theirs, combine)
		}
		if end < me {
			previous.add(theirs, combine)
		}
	})
}

// A sum is a combination that starts empty.
type sum struct {
	data    []byte
	started bool
}

func (s *sum) add(data []byte, combine combiner) {
	if s.started {
		combine(s.data, data)
	} else {
		copy(s.data, data)
	}
	s.started = true
}

// diverged ends the job for a mismatch that some members have gone past, so that they cannot all be told.
func (t *Team) diverged(why error) error {
	t.pe.fail(t.pe.rank, why.Error())
	return errorOf(weft.ErrPeerLost, "%v", why)
}
