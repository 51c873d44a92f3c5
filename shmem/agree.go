package shmem

import (
	"fmt"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// Every collective begins with an agreement, whose messages are the same whatever
// the call. So members that disagree about the call find out, rather than wait
// for each other in different algorithms. A small payload is combined on the way,
// which makes the agreement the whole of a barrier or a short reduction.

type operation uint8

const (
	opMismatch operation = iota // the members do not agree, or one has a bad argument
	opExplain
	opBarrier
	opBroadcast
	opReduce
	opScan
	opCollect
	opAllToAll
	opSplit
	opCloseTeam
	opAlloc
	opGrow
	opFree
	opNewLock
	opClose
	opSync
	opExclusiveScan
)

// A call is what the members must agree on.
type call struct {
	op   operation
	size int // of an element; for a broadcast, the root
	n    int // elements; for a broadcast, bytes; for Free, the array's id
}

// A digest is a call as it travels. The zero digest stands for a mismatch.
type digest struct{ what, n uint64 }

const digestSize = 16

func (c call) digest() digest { return digest{uint64(c.size)<<8 | uint64(c.op), uint64(c.n)} }

func (d digest) call() call { return call{operation(d.what), int(d.what >> 8), int(d.n)} }

func (c call) String() string {
	elements := fmt.Sprintf(" with %d elements of %d bytes", c.n, c.size)
	return map[operation]string{
		opMismatch:      "something with a bad argument",
		opBarrier:       "Barrier",
		opBroadcast:     fmt.Sprintf("Broadcast with %d bytes from root %d", c.n, c.size),
		opReduce:        "Reduce" + elements,
		opScan:          "Scan" + elements,
		opCollect:       fmt.Sprintf("Collect with elements of %d bytes", c.size),
		opAllToAll:      "AllToAll" + elements,
		opSync:          "Sync",
		opExclusiveScan: "ExclusiveScan" + elements,
		opSplit:         "Split",
		opCloseTeam:     "Team.Close",
		opAlloc:         "Alloc" + elements,
		opFree:          fmt.Sprintf("Free on allocation number %d", c.n),
		opNewLock:       "NewLock",
		opClose:         "Close",
	}[c.op]
}

// A combiner is a combine function on bytes. It is given whole elements.
type combiner func(dst, src []byte)

// sizeAgreements bounds an agreement's payload, of which each member of an exchange area reads everybody's.
func (t *Team) sizeAgreements() {
	const least, most, perArea = 64, 2 << 10, 32 << 10
	crowd, counts := 0, make([]int, len(t.members))
	for _, leader := range t.leaderOf {
		counts[leader]++
		crowd = max(crowd, counts[leader])
	}
	t.crowd = crowd
	t.small = min(max(perArea/crowd, least), most)
	t.mine, t.theirs = aligned(digestSize+t.small), aligned(digestSize+t.small)
}

// synchronize completes this PE's operations, and then agrees on the call.
func (t *Team) synchronize(c call, problem error) error {
	if err := t.pe.complete(); err != nil {
		return err
	}
	return t.agree(c, problem)
}

// agree is an agreement without a payload. If any member has a problem, all fail.
func (t *Team) agree(c call, problem error) error {
	_, err := t.agreeOnCall(c, problem, nil, nil)
	return err
}

// open agrees on a call that has more steps. On a flat team the first of them does
// so instead, which must be an exchangeArea.finish.
func (t *Team) open(c call) error {
	if !t.flat() {
		return t.agree(c, nil)
	}
	t.area.opening = c
	return nil
}

// agreeOnCall returns the combination of every member's payload of at most t.small bytes,
// which lasts until the next agreement. On a flat team combine may be nil instead,
// and the caller then reads the area.
func (t *Team) agreeOnCall(c call, problem error, payload []byte, combine combiner) (result []byte, err error) {
	d, a := c.digest(), t.area
	if problem != nil {
		d = digest{}
	}
	if combine != nil {
		result = t.mine[digestSize:][:len(payload)]
	}
	cpu.RaceRelease()
	if a == nil {
		copy(result, payload)
	} else {
		if err = a.stage(payload); err == nil {
			a.record(d)
			d, err = a.exchange(d)
		}
		if err != nil {
			return nil, err
		}
		if d != (digest{}) && len(result) > 0 {
			a.total(result, payload, combine)
		}
	}
	if len(t.leaders.ranks) > 1 {
		if d, err = t.agreeAcrossHosts(d, result, combine); err != nil {
			return nil, err
		}
	}
	cpu.RaceAcquire()
	if d == (digest{}) {
		return nil, t.explain(c, problem)
	}
	return result, nil
}

// agreeAcrossHosts takes what each host has combined to all the others.
func (t *Team) agreeAcrossHosts(d digest, result []byte, combine combiner) (_ digest, err error) {
	var news []byte
	if t.leads(t.rank) {
		if d, err = t.agreeAmongLeaders(d, len(result), combine); err != nil || t.area == nil {
			return d, err
		}
		news = result
	}
	if err := t.area.stage(news); err != nil {
		return d, err
	}
	if d, err = t.area.exchange(d); err == nil {
		copy(result, t.area.part(0, len(result)))
	}
	return d, err
}

// agreeAmongLeaders combines the n bytes of payload in t.mine by recursive doubling.
// Leaders beyond a power of two leave theirs with a partner and get the result back.
func (t *Team) agreeAmongLeaders(d digest, n int, combine combiner) (digest, error) {
	g, none := &t.leaders, weft.Bytes(nil)
	mine, theirs := &elementsOf[digest](t.mine)[0], &elementsOf[digest](t.theirs)[0]
	*mine = d
	out, in := weft.Bytes(t.mine[:digestSize+n]), weft.Bytes(t.theirs)
	ours, others := t.mine[digestSize:][:n], t.theirs[digestSize:][:n]
	absorb := func(from int) {
		switch {
		case *theirs != *mine || *mine == digest{}:
			*mine = digest{}
		case n == 0:
		case from > g.me:
			combine(ours, others)
		default: // Both partners combine in the same order, to get the same bits.
			combine(others, ours)
			copy(ours, others)
		}
	}
	power := floorPowerOfTwo(len(g.ranks))
	if g.me >= power {
		err := g.swap(g.me-power, out, g.me-power, in)
		copy(ours, others)
		return *theirs, err
	}
	extra := g.me + power
	if extra < len(g.ranks) {
		if err := g.swap(nobody, none, extra, in); err != nil {
			return d, err
		}
		absorb(extra)
	}
	for bit := 1; bit < power; bit <<= 1 {
		if err := g.swap(g.me^bit, out, g.me^bit, in); err != nil {
			return d, err
		}
		absorb(g.me ^ bit)
	}
	if extra < len(g.ranks) {
		return *mine, g.swap(extra, out, nobody, none)
	}
	return *mine, nil
}
