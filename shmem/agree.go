package shmem

import (
	"fmt"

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
	opGather
)

// A call is what the members must agree on.
type call struct {
	op   operation
	size int // of an element; for a broadcast, the root
	n    int // elements; for a broadcast, bytes; for Free, the array's id
}

// A digest is a call as it travels. The zero digest stands for a mismatch.
type digest struct{ what, n uint64 }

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
		opGather:        fmt.Sprintf("Collect with %d bytes in all", c.n),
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

// mostSmall is the longest payload of an agreement.
const mostSmall = 2 << 10

// sizeAgreements bounds an agreement's payload, of which each member of an exchange area reads everybody's.
func (t *Team) sizeAgreements() {
	const least, perArea = 64, 32 << 10
	t.small = min(max(perArea/t.hosts.crowd, least), mostSmall)
	t.result = aligned(t.small)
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
		result = t.result[:len(payload)]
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
		if t.leads(t.rank) {
			d, err = t.reduceAmongLeaders(d, result, t.spare(len(result)), combine)
		}
		if err == nil {
			d, err = t.passOn(d, result)
		}
		if err != nil {
			return nil, err
		}
	}
	cpu.RaceAcquire()
	if d == (digest{}) {
		return nil, t.explain(c, problem)
	}
	return result, nil
}

// passOn gives the members on a host their leader's verdict, and its short result.
func (t *Team) passOn(d digest, result []byte) (_ digest, err error) {
	a := t.area
	if a == nil {
		return d, nil
	}
	if err := a.stageFrom(0, result); err != nil {
		return d, err
	}
	if d, err = a.exchange(d); err == nil && a.me != 0 {
		copy(result, a.part(0, len(result)))
	}
	return d, err
}

// agreeCarrying is an agreement that moves any amount of data. The members of an exchange area
// that agree run inward, and the leaders then run across, which must use [Team.double].
func (t *Team) agreeCarrying(c call, inward func(*exchangeArea) error, across func(digest) (digest, error)) (err error) {
	d := c.digest()
	cpu.RaceRelease()
	if a := t.area; a != nil {
		if err = a.stage(nil); err == nil {
			a.record(d)
			d, err = a.exchange(d)
		}
		if err == nil && d != (digest{}) {
			err = inward(a)
		}
	}
	if err == nil && t.leads(t.rank) {
		d, err = across(d)
	}
	if err == nil {
		d, err = t.passOn(d, nil)
	}
	cpu.RaceAcquire()
	if err == nil && d == (digest{}) {
		return t.explain(c, nil)
	}
	return err
}
