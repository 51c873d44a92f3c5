package shmem

import (
	"bytes"
	"fmt"
	"slices"
)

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

// Up to this length, fewer steps between hosts count for more than fewer bytes.
const latencyBound = 32 << 10

func (t *Team) reduce(c call, data []byte, size int, combine combiner) error {
	if len(data) <= t.small {
		result, err := t.agreeOnCall(c, nil, data, combine)
		copy(data, result)
		return err
	}
	if size > minPayload/t.hosts.crowd {
		if err := t.agree(c, nil); err != nil {
			return err
		}
		return t.all.reduce(data, size, combine)
	}
	if len(t.leaders.ranks) > 1 && len(data) <= latencyBound {
		return t.reduceInAgreement(c, data, size, combine)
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

// reduceInAgreement works on a copy, so that a mismatch leaves the data as it was.
func (t *Team) reduceInAgreement(c call, data []byte, size int, combine combiner) error {
	spare := t.spare(2 * len(data))
	work := spare[:copy(spare, data)]
	err := t.agreeCarrying(c,
		func(a *exchangeArea) error { return a.reduce(work, size, combine) },
		func(d digest) (digest, error) { return t.reduceAmongLeaders(d, work, spare[len(work):], combine) })
	if err != nil {
		return err
	}
	if t.leads(t.rank) {
		copy(data, work)
	}
	if t.area == nil {
		return nil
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
	if t.flat() && c.size <= minPayload/t.Size() {
		t.area.opening = c
		return t.area.scan(data, c.size, combine, c.op == opExclusiveScan)
	}
	if t.hosts.inRuns && len(t.leaders.ranks) > 1 && (t.hosts.crowd > 1 || len(data) <= latencyBound) {
		const perHost = 2 << 20
		for piece := range slices.Chunk(data, max(perHost/t.hosts.crowd/c.size, 1)*c.size) {
			if err := t.scanByHost(c, piece, combine); err != nil {
				return err
			}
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

// scanByHost has each leader work out its host's results. The hosts' ranks must be in runs.
func (t *Team) scanByHost(c call, data []byte, combine combiner) error {
	n, members := len(data), len(t.hosts.on(t.hosts.mine))
	// Block 0 of sums is for the hosts before this one, and block i also for the first i members here.
	var sums, spare []byte
	if t.leads(t.rank) {
		spare = t.spare((members + 4) * n)
		sums, spare = spare[:(members+1)*n], spare[(members+1)*n:]
		copy(sums[n:], data)
	}
	block := func(i int) []byte { return sums[i*n:][:n] }
	err := t.agreeCarrying(c,
		func(a *exchangeArea) error {
			return a.gather(sums, func(i int) int { return (i + 1) * n }, data, toLeader)
		},
		func(d digest) (digest, error) {
			for i := 1; i < members && d != (digest{}); i++ {
				combine(block(i+1), block(i))
			}
			copy(spare, block(members))
			return t.scanAmongLeaders(d, spare[:n], block(0), spare[n:], combine)
		})
	if err != nil {
		return err
	}
	if t.leads(t.rank) {
		if t.hosts.mine == 0 {
			clear(block(0))
		} else {
			for i := range members {
				combine(block(i+1), block(0))
			}
		}
		if c.op == opScan {
			sums = sums[n:]
		}
	}
	return t.scatter(data, sums)
}

// scatter gives each member on this host its block of the leader's data.
func (t *Team) scatter(mine, blocks []byte) error {
	if t.area == nil {
		copy(mine, blocks)
		return nil
	}
	return t.area.scatter(mine, blocks)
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
		_, err := t.collect(c, bytesOf(part), len(part), func(elements int) []byte {
			all = make([]T, elements)
			return bytesOf(all)
		})
		return err
	})
	if err != nil {
		return nil, named("Collect", err)
	}
	return all, nil
}

// collect puts the members' parts one after another in the memory that room returns, and returns where
// each starts and the last ends. The call has the size of an element. The members first trade their
// lengths, and short parts travel with those.
func (t *Team) collect(c call, part []byte, elements int, room func(elements int) []byte) ([]int, error) {
	const word, allRecords = 8, 1 << 10
	n := t.Size()
	size := max(min(allRecords/n, inlineSize)/word, 1) * word
	if t.records == nil {
		t.records = aligned((n + 1) * size)
	}
	record := func(i int) []byte { return t.records[i*size:][:size] }
	elementsOf[int64](record(n))[0] = int64(elements)
	copy(record(n)[word:], part)
	if err := t.gather(c, t.records[:n*size], blocksOf(size), record(n)); err != nil {
		return nil, err
	}
	starts, longest, total := make([]int, n+1), 0, 0
	for i := range n {
		count := int(elementsOf[int64](record(i))[0])
		total, longest = total+count, max(longest, count*c.size)
		starts[i+1] = total * c.size
	}
	all := room(total)
	if longest > size-word {
		return starts, t.fill(all, starts, part)
	}
	for i := range n {
		copy(all[starts[i]:starts[i+1]], record(i)[word:])
	}
	return starts, nil
}

// fill puts each member's part at its start in all.
func (t *Team) fill(all []byte, starts []int, part []byte) error {
	return t.gather(call{op: opGather, n: len(all)}, all, func(i int) int { return starts[i] }, part)
}

// gather puts each member's part where at says in all, which may overlap it.
func (t *Team) gather(c call, all []byte, at division, part []byte) (err error) {
	switch {
	case t.Size() == 1:
		copy(all, part)
	case t.flat():
		t.area.opening = c
		err = t.area.gather(all, at, part, toAll)
	default:
		err = t.gatherByHost(c, all, at, part)
	}
	if err == nil && t.area != nil {
		return t.area.check()
	}
	return err
}

// gatherByHost has the leaders trade the parts, which they lay out host by host.
func (t *Team) gatherByHost(c call, all []byte, at division, part []byte) error {
	hosts, leads := &t.hosts, t.leads(t.rank)
	sorted, starts := all, []int(nil)
	if !hosts.inRuns {
		starts = make([]int, 1, len(hosts.ranks)+1)
		for i, rank := range hosts.ranks {
			starts = append(starts, starts[i]+at(rank+1)-at(rank))
		}
		if leads {
			sorted = t.spare(len(all))
		}
	}
	sortedAt := func(i int) int {
		if starts == nil {
			return at(i)
		}
		return starts[i]
	}
	here := func(i int) int { return sortedAt(hosts.starts[hosts.mine] + i) }
	ofHosts := func(first, end int) []byte { return sorted[sortedAt(hosts.starts[first]):sortedAt(hosts.starts[end])] }
	if leads {
		copy(sorted[here(0):], part)
	}
	err := t.agreeCarrying(c,
		func(a *exchangeArea) error { return a.gather(sorted, here, part, toLeader) },
		func(d digest) (digest, error) { return t.double(d, ofHosts, ofHosts, func(int, int) {}) })
	if err != nil {
		return err
	}
	if leads && !hosts.inRuns {
		for i, rank := range hosts.ranks {
			copy(all[at(rank):], sorted[starts[i]:starts[i+1]])
		}
	}
	if t.area == nil {
		return nil
	}
	return t.area.broadcast(0, all)
}

// gatherParts returns every member's part.
func (t *Team) gatherParts(c call, part []byte) ([][]byte, error) {
	var all []byte
	c.size = 1
	starts, err := t.collect(c, part, len(part), func(length int) []byte {
		all = aligned(length)
		return all
	})
	if err != nil {
		return nil, err
	}
	parts := make([][]byte, len(t.members))
	for i := range parts {
		parts[i] = all[starts[i]:starts[i+1]]
	}
	return parts, nil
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
	// Up to the first of these totals, one pass in which everybody gets everything is quickest.
	// Up to the second on a host, its leader sends for all its members.
	const funnelled, shortBlock = 4 << 20, 512
	gathered := 4 << 10
	if t.Size() <= 4 {
		gathered = 64 << 10 // Few members get few blocks that are not theirs.
	}
	n, size := len(src), len(src)/t.Size()
	if !t.flat() && n*t.Size() <= gathered {
		if t.blocks == nil {
			t.blocks = make([]byte, gathered)
		}
		all := t.blocks[:n*t.Size()]
		if err := t.gather(c, all, blocksOf(n), src); err != nil {
			return err
		}
		for from := range t.Size() {
			copy(dst[from*size:][:size], all[from*n+t.rank*size:])
		}
		return nil
	}
	if err := t.open(c); err != nil {
		return err
	}
	switch {
	case t.flat():
		if &dst[0] != &src[0] && overlap(dst, src) {
			src = bytes.Clone(src)
		}
		return t.area.allToAll(dst, src)
	case t.hosts.crowd > 1 && (size <= shortBlock || t.hosts.crowd*n <= funnelled):
		return t.allToAllByHost(dst, src)
	case t.all.relays(size):
		return t.all.relay(dst, src, t.spare(2*n))
	case overlap(dst, src):
		src = bytes.Clone(src)
	}
	return t.all.allToAll(dst, src, blocksOf(size))
}

// allToAllByHost has each leader send one parcel to each other. A parcel holds, for each member of the
// sending host in turn, its blocks for the members of the receiving one.
func (t *Team) allToAllByHost(dst, src []byte) error {
	n, size, hosts := len(src), len(src)/t.Size(), &t.hosts
	members := len(hosts.on(hosts.mine))
	if !t.leads(t.rank) {
		if err := t.area.gather(nil, blocksOf(n), src, toLeader); err != nil {
			return err
		}
		return t.area.scatter(dst, nil)
	}
	total := members * n
	spare := t.spare(3 * total)
	rows, out, in := spare[:total], spare[total:][:total], spare[2*total:]
	copy(rows, src)
	if t.area != nil {
		if err := t.area.gather(rows, blocksOf(n), src, toLeader); err != nil {
			return err
		}
	}
	block := func(member, rank int) []byte { return rows[member*n+rank*size:][:size] }
	out = out[:0]
	for host := range t.leaders.ranks {
		for member := range members {
			for _, to := range hosts.on(host) {
				out = append(out, block(member, to)...)
			}
		}
	}
	var err error
	if hosts.crowd*len(t.leaders.ranks) == t.Size() && t.leaders.relays(members*members*size) {
		err = t.leaders.relay(in, out, make([]byte, 2*total))
	} else {
		err = t.leaders.allToAll(in, out, func(host int) int { return hosts.starts[host] * members * size })
	}
	if err != nil {
		return err
	}
	for _, from := range hosts.ranks {
		for member := range members {
			in = in[copy(block(member, from), in):]
		}
	}
	return t.scatter(dst, rows)
}
