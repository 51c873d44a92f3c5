package shmem

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/weft-hpc/weft"
)

// Broadcast copies the data of the member with rank root in t to the data of the
// others, which must have the same length.
//
// The first time that a team broadcasts so many bytes from that root, every member
// waits for all the others, to see that they agree. When it does so again, and all
// share memory, the root returns as soon as up to 128 KiB of data are copied, and the
// others wait only for the root. If members then disagree, those that did not wait
// get the error from the team's next call in which all do.
//
// Like all collectives it takes ordinary slices, of any type without pointers.
// Only a barrier also completes puts.
func Broadcast[T any](t *Team, root int, data []T) error {
	return named("Broadcast", t.collective(func() error { return t.broadcast(root, bytesOf(data), checkType[T]()) }))
}

// overlay is the combiner for bytes that are zero on all members but one.
func overlay(dst, src []byte) { subtle.XORBytes(dst, dst, src) }

func (t *Team) broadcast(root int, data []byte, problem error) error {
	c := call{op: opBroadcast, size: root, n: len(data)}
	if problem == nil && t.WorldRank(root) < 0 {
		problem = errorOf(weft.ErrAccess, "there is no rank %d in a team of %d", root, t.Size())
	}
	if problem == nil && t.flat() {
		return t.broadcastFlat(c, root, data)
	}
	if problem == nil && len(data) <= t.small {
		payload := data
		if t.rank != root {
			payload = t.spare(len(data))
			clear(payload)
		}
		result, err := t.agreeOnCall(c, nil, payload, overlay)
		if t.rank != root {
			copy(data, result)
		}
		return err
	}
	if err := t.agree(c, problem); err != nil {
		return err
	}
	a, home := t.area, t.leaderOf[t.rank] == t.leaderOf[root]
	if a != nil && home {
		if err := a.broadcast(slices.Index(a.ranks, root), data); err != nil {
			return err
		}
	}
	if t.leads(t.rank) {
		if err := t.leaders.broadcast(slices.Index(t.leaders.ranks, t.leaderOf[root]), data); err != nil {
			return err
		}
	}
	if a != nil && !home {
		return a.broadcast(0, data)
	}
	return nil
}

func (t *Team) broadcastFlat(c call, root int, data []byte) error {
	if len(data) <= minPayload && t.agreed.has(c) {
		return t.area.broadcastAhead(c, root, data)
	}
	t.area.opening = c
	err := t.area.broadcast(root, data)
	if err == nil {
		t.agreed.add(c)
	}
	return err
}

// A broadcastSet is the broadcasts that a team has agreed on lately. Members that
// differ in what they remember only differ in whether they wait.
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

// Reduce combines the members' data, element by element, and leaves the result in
// the data of each. All must pass the same length, and all get the same bits.
//
// combine folds src into dst, which have equal lengths; see [Sum]. It must be
// associative and commutative, may be called on any piece of the data, and must
// neither change src, keep either slice, nor call a collective.
func Reduce[T any](t *Team, data []T, combine func(dst, src []T)) error {
	return named("Reduce", t.collective(func() error {
		c := call{op: opReduce, size: sizeOf[T](), n: len(data)}
		if problem := checkCombine(combine); problem != nil {
			return t.agree(c, problem)
		}
		return t.reduce(c, bytesOf(data), c.size, func(dst, src []byte) { combine(elementsOf[T](dst), elementsOf[T](src)) })
	}))
}

func checkCombine[T any](combine func(dst, src []T)) error {
	if combine == nil {
		return errNoFunction
	}
	return checkType[T]()
}

func (t *Team) reduce(c call, data []byte, size int, combine combiner) error {
	if len(data) <= t.small {
		result, err := t.agreeOnCall(c, nil, data, combine)
		copy(data, result)
		return err
	}
	if size > minPayload/t.crowd {
		if err := t.agree(c, nil); err != nil {
			return err
		}
		return t.all.reduce(data, size, combine)
	}
	if err := t.open(c); err != nil {
		return err
	}
	if t.area == nil {
		return t.leaders.reduce(data, size, combine)
	}
	if err := t.area.reduce(data, size, combine); err != nil || t.flat() {
		return err
	}
	if t.leads(t.rank) {
		if err := t.leaders.reduce(data, size, combine); err != nil {
			return err
		}
	}
	return t.area.broadcast(0, data)
}

// Scan leaves in each member's data the combination of its own and that of all
// members of lower rank: an inclusive prefix. The rest is as for [Reduce].
func Scan[T any](t *Team, data []T, combine func(dst, src []T)) error {
	return named("Scan", scan(t, opScan, data, combine))
}

// ExclusiveScan is [Scan] without a member's own data: each gets the combination of
// those of lower rank, and the first member gets zero values. With [Sum], that
// turns each member's count into its offset.
func ExclusiveScan[T any](t *Team, data []T, combine func(dst, src []T)) error {
	return named("ExclusiveScan", scan(t, opExclusiveScan, data, combine))
}

func scan[T any](t *Team, op operation, data []T, combine func(dst, src []T)) error {
	return t.collective(func() error {
		c := call{op: op, size: sizeOf[T](), n: len(data)}
		if problem := checkCombine(combine); problem != nil || c.size*c.n == 0 {
			return t.agree(c, problem)
		}
		return t.scan(c, bytesOf(data), func(dst, src []byte) { combine(elementsOf[T](dst), elementsOf[T](src)) })
	})
}

func (t *Team) scan(c call, data []byte, combine combiner) error {
	if t.flat() && len(data) <= t.small {
		if _, err := t.agreeOnCall(c, nil, data, nil); err != nil {
			return err
		}
		below := t.rank
		if c.op == opExclusiveScan {
			if clear(data); below > 0 {
				below--
				copy(data, t.area.part(below, len(data)))
			}
		}
		for i := range below {
			combine(data, t.area.part(i, len(data)))
		}
		return nil
	}
	if err := t.agree(c, nil); err != nil {
		return err
	}
	if err := t.all.scan(data, combine); err != nil || c.op == opScan {
		return err
	}
	return t.all.shift(data)
}

// Collect returns, on every member, a new slice of all members' parts in the
// order of their ranks. The parts may differ in length.
func Collect[T any](t *Team, part []T) ([]T, error) {
	var all []T
	err := t.collective(func() error {
		c := call{op: opCollect, size: sizeOf[T]()}
		if problem := checkType[T](); problem != nil {
			return t.agree(c, problem)
		}
		starts, err := t.lengths(c, len(part))
		if err != nil {
			return err
		}
		all = make([]T, starts[len(t.members)])
		for i := range starts {
			starts[i] *= c.size
		}
		return t.fill(bytesOf(all), starts, bytesOf(part))
	})
	if err != nil {
		return nil, named("Collect", err)
	}
	return all, nil
}

// lengths returns where each member's part would start in their concatenation, and its end.
func (t *Team) lengths(c call, mine int) ([]int, error) {
	lengths := make([]int64, len(t.members))
	lengths[t.rank] = int64(mine)
	err := t.reduce(c, bytesOf(lengths), sizeOf[int64](), overlay)
	if err == nil && t.area != nil {
		err = t.area.check()
	}
	starts := make([]int, len(lengths)+1)
	for i, n := range lengths {
		starts[i+1] = starts[i] + int(n)
	}
	return starts, err
}

// fill puts each member's part at its start in all.
func (t *Team) fill(all []byte, starts []int, part []byte) error {
	copy(all[starts[t.rank]:], part)
	if !t.flat() {
		return t.all.gather(all, func(i int) int { return starts[i] })
	}
	if err := t.area.gather(all, starts); err != nil {
		return err
	}
	return t.area.check()
}

// gatherParts returns every member's part.
func (t *Team) gatherParts(c call, part []byte) ([][]byte, error) {
	starts, err := t.lengths(c, len(part))
	if err != nil {
		return nil, err
	}
	all, parts := aligned(starts[len(t.members)]), make([][]byte, len(t.members))
	for i := range parts {
		parts[i] = all[starts[i]:starts[i+1]]
	}
	return parts, t.fill(all, starts, part)
}

// AllToAll divides src into one equal block for each member and sends block j to
// member j, which stores the block from member i as block i of its dst. All the
// slices must have the same length, a multiple of the team's size. dst and src may overlap.
func AllToAll[T any](t *Team, dst, src []T) error {
	return named("AllToAll", t.collective(func() error {
		c, problem := call{op: opAllToAll, size: sizeOf[T](), n: len(src)}, checkType[T]()
		if problem == nil && (len(dst) != len(src) || len(src)%t.Size() != 0) {
			problem = fmt.Errorf("dst and src have %d and %d elements; want the same multiple of the team's size, %d", len(dst), len(src), t.Size())
		}
		if problem != nil || c.size*c.n == 0 {
			return t.agree(c, problem)
		}
		return t.allToAll(c, bytesOf(dst), bytesOf(src))
	}))
}

func (t *Team) allToAll(c call, dst, src []byte) error {
	// Relaying moves each block several times, to save messages.
	const relayBlock, relayMembers = 512, 6
	size := len(src) / t.Size()
	if err := t.open(c); err != nil {
		return err
	}
	if t.flat() {
		if &dst[0] != &src[0] && overlap(dst, src) {
			src = bytes.Clone(src)
		}
		return t.area.allToAll(dst, src)
	}
	if size <= relayBlock && t.Size() >= relayMembers {
		return t.all.relay(dst, src)
	}
	if overlap(dst, src) {
		src = bytes.Clone(src)
	}
	return t.all.allToAll(dst, src)
}
