package shmem

import (
	"slices"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// These are the collectives of the members that share an exchange area. Data is
// copied twice, into the sender's ring and out of it, in pieces that stay in the cache.
// The exception is a loan.

// finish publishes the staged payload and waits for everybody's. In a call's first
// step it also agrees on the call.
func (a *exchangeArea) finish() error {
	c := a.opening
	if c.op == opMismatch {
		a.publish(digest{}, waitsOnAll)
		err := a.awaitAll(a.step)
		a.ringOthers()
		return err
	}
	a.opening = call{}
	a.record(c.digest())
	d, err := a.exchange(c.digest())
	if err == nil && d == (digest{}) {
		return a.team.explain(c, nil)
	}
	return err
}

// total combines all payloads into dst, in the same order on every member. It
// takes this one's from mine, since its cell has moved to the readers' caches.
func (a *exchangeArea) total(dst, mine []byte, combine combiner) {
	for i := range a.ranks {
		src := mine
		if i != a.me {
			src = a.part(i, len(dst))
		}
		if i == 0 {
			copy(dst, src)
		} else {
			combine(dst, src)
		}
	}
}

// broadcast copies the data of member root to the others. After the first piece,
// the root is as many ahead as its ring holds, unless it has lent the data.
func (a *exchangeArea) broadcast(root int, data []byte) error {
	const pieceSize = 64 << 10
	whole := data
	for first := true; first || len(data) > 0; first = false {
		piece := data[:min(len(data), pieceSize)]
		data = data[len(piece):]
		var err error
		if first && a.me == root && len(whole) > minPayload {
			err = a.offer(whole, piece)
		} else {
			err = a.stageFrom(root, piece)
		}
		switch {
		case err != nil:
		case a.opening.op != opMismatch:
			err = a.finish()
		default:
			err = a.follow(digest{}, root)
		}
		if err != nil {
			return err
		}
		if len(whole) > minPayload && a.lentBy(root) {
			return a.repay(a.me == root || a.borrow(root, whole, 0))
		}
		if a.me != root {
			cpu.CopyShared(piece, a.part(root, len(piece)))
		}
	}
	return nil
}

// stageFrom begins a step in which only the root has a payload.
func (a *exchangeArea) stageFrom(root int, payload []byte) error {
	if a.me != root {
		payload = nil
	}
	return a.stage(payload)
}

// broadcastAhead is a broadcast in which the root waits only for room in its ring, and the
// others only for the root. A team on one host can get over a mismatch if it takes a single step.
func (a *exchangeArea) broadcastAhead(c call, root int, data []byte) error {
	d := c.digest()
	for first := true; first || len(data) > 0; first = false {
		piece := data[:min(len(data), minPayload)]
		data = data[len(piece):]
		if err := a.stageFrom(root, piece); err != nil {
			return err
		}
		a.record(d)
		if err := a.follow(d, root); err != nil {
			return err
		}
		if a.me == root {
			continue
		}
		if theirs := a.cell(root, a.step).digest; theirs != d {
			return a.rootDiffers(c, root, theirs)
		}
		cpu.CopyShared(piece, a.part(root, len(piece)))
	}
	return nil
}

func (a *exchangeArea) rootDiffers(c call, root int, theirs digest) error {
	t := a.team
	if err := a.check(); err != nil {
		return err
	}
	if !t.flat() {
		return t.diverged(differ(t.pe.rank, c.digest(), t.WorldRank(a.ranks[root]), theirs))
	}
	if err := a.awaitAll(a.step); err != nil {
		return err
	}
	return t.explain(c, nil)
}

// reduce cuts the data into pieces, and each piece into a share for every member to
// combine. A member's payload has a place for each share: those of the others hold
// its input to them, and its own holds its result for the piece before. So a piece
// takes one step. An element for each member must fit a payload.
func (a *exchangeArea) reduce(data []byte, size int, combine combiner) error {
	n := len(a.ranks)
	shareSize := min(a.maxPayload/n/size, (len(data)/size+n-1)/n) * size
	pieces := (len(data) + n*shareSize - 1) / (n * shareSize)
	share := func(piece, member int) []byte {
		if piece < 0 {
			return nil
		}
		start := min((piece*n+member)*shareSize, len(data))
		return data[start:min(start+shareSize, len(data))]
	}
	for piece := range pieces + 1 {
		room, err := a.begin(n * shareSize)
		if err != nil {
			return err
		}
		cpu.CopyShared(room[a.me*shareSize:], share(piece-1, a.me))
		for k := 1; k < n; k++ {
			i := (a.me + k) % n
			cpu.CopyShared(room[i*shareSize:], share(piece, i))
		}
		if err := a.finish(); err != nil {
			return err
		}
		mine := share(piece, a.me)
		for k := 1; k < n; k++ {
			i := (a.me + k) % n
			theirs, result := a.part(i, n*shareSize), share(piece-1, i)
			cpu.CopyShared(result, theirs[i*shareSize:][:len(result)])
			if len(mine) > 0 {
				combine(mine, theirs[a.me*shareSize:][:len(mine)])
			}
		}
	}
	return nil
}

// scan cuts the data as reduce does. In one step the members hand over their shares of a piece, and in the next
// each hands back what those before every member add up to in its share. An element for each member must fit a payload.
func (a *exchangeArea) scan(data []byte, size int, combine combiner, exclusive bool) error {
	n := len(a.ranks)
	shareSize := min(a.maxPayload/n/size, (len(data)/size+n-1)/n) * size
	for piece := range slices.Chunk(data, n*shareSize) {
		share := func(of []byte, member int) []byte {
			return of[min(member*shareSize, len(of)):min((member+1)*shareSize, len(of))]
		}
		// Nobody needs the last member's data.
		if err := a.stage(piece[:len(piece)*min(n-1-a.me, 1)]); err != nil {
			return err
		}
		if err := a.finish(); err != nil {
			return err
		}
		length := len(share(piece, a.me))
		sums := a.team.spare((n - 1) * length)
		for i := 0; i < n-1 && length > 0; i++ {
			sum := sums[i*length:][:length]
			if copy(sum, share(a.part(i, len(piece)), a.me)); i > 0 {
				combine(sum, sums[(i-1)*length:][:length])
			}
		}
		if err := a.stage(sums); err != nil {
			return err
		}
		if err := a.finish(); err != nil {
			return err
		}
		if a.me == 0 && exclusive {
			clear(piece)
		}
		for i := 0; i < n && a.me > 0; i++ {
			mine := share(piece, i)
			below := a.part(i, (n-1)*len(mine))[(a.me-1)*len(mine):][:len(mine)]
			if exclusive {
				cpu.CopyShared(mine, below)
			} else if len(mine) > 0 {
				combine(mine, below)
			}
		}
	}
	return nil
}

// An audience is the members that get the result of a gather.
type audience bool

const (
	toAll    audience = true
	toLeader audience = false // which has put its own part in place
)

// gather puts each member's part where at says in all.
func (a *exchangeArea) gather(all []byte, at division, part []byte, to audience) error {
	switch {
	case to == toLeader && a.me == 0:
		part = nil
	case to == toAll && overlap(all, part):
		copy(all[at(a.me):], part)
		part = all[at(a.me):at(a.me+1)]
	}
	receives, lent, read := to == toAll || a.me == 0, false, true
	for done, more := 0, true; more; done += a.maxPayload {
		piece := func(block []byte) []byte { return block[min(done, len(block)):min(done+a.maxPayload, len(block))] }
		if err := a.contribute(done == 0, part, piece(part)); err != nil {
			return err
		}
		more = false
		for k := range a.ranks {
			i := (a.me + k) % len(a.ranks)
			lent = lent || a.lenders[i]
			more = more || !a.lenders[i] && done+a.maxPayload < at(i+1)-at(i)
			if !receives {
				continue
			}
			switch block := all[at(i):at(i+1)]; {
			case i == a.me && done == 0 && !overlap(block, part):
				copy(block, part)
			case i == a.me:
			case !a.lenders[i]:
				cpu.CopyShared(piece(block), a.part(i, len(piece(block))))
			case done == 0:
				read = read && a.borrow(i, block, 0)
			}
		}
	}
	if lent {
		return a.repay(read)
	}
	return nil
}

// contribute is a whole step of a gather. In the first, a member may lend all its part.
func (a *exchangeArea) contribute(first bool, part, piece []byte) (err error) {
	switch {
	case first:
		err = a.offer(part, piece)
	case a.lenders[a.me]:
		err = a.stage(nil)
	default:
		err = a.stage(piece)
	}
	if err == nil {
		err = a.finish()
	}
	if first {
		a.noteLenders()
	}
	return err
}

// scatter fills mine with this member's block of the leader's, which are all as long.
func (a *exchangeArea) scatter(mine, blocks []byte) error {
	others := len(a.ranks) - 1
	for done, most := 0, a.maxPayload/others; done < len(mine); done += most {
		size := min(most, len(mine)-done)
		staged := others * size
		if a.me != 0 {
			staged = 0
		}
		room, err := a.begin(staged)
		if err != nil {
			return err
		}
		for i := 0; i < staged; i += size {
			cpu.CopyShared(room[i:][:size], blocks[(i/size+1)*len(mine)+done:])
		}
		if err := a.follow(digest{}, 0); err != nil {
			return err
		}
		if a.me != 0 {
			cpu.CopyShared(mine[done:][:size], a.part(0, others*size)[(a.me-1)*size:])
		}
	}
	copy(mine, blocks)
	return nil
}

// allToAll moves the same piece of every block in each step, so dst may be src itself.
// A payload has the pieces for the other members, from the next one on.
func (a *exchangeArea) allToAll(dst, src []byte) error {
	n := len(a.ranks)
	block, most := len(src)/n, a.maxPayload/(n-1)
	if most > cpu.CacheLine {
		most -= most % cpu.CacheLine
	}
	l, lends := a.symmetric(src)
	lends = lends && !overlap(dst, src)
	lent, read := false, true
	for done, more := 0, true; more; done += most {
		size := min(most, block-done)
		piece := func(data []byte, i int) []byte { return data[i%n*block+done:][:size] }
		var err error
		if lends {
			err = a.lend(l)
		} else {
			var room []byte
			room, err = a.begin((n - 1) * size)
			for k := 1; k < n && err == nil; k++ {
				cpu.CopyShared(room[(k-1)*size:], piece(src, a.me+k))
			}
		}
		if err == nil {
			err = a.finish()
		}
		if err != nil {
			return err
		}
		more = false
		for k := range n {
			from := (a.me + n - k) % n
			lender := from == a.me && lends || from != a.me && a.lentBy(from)
			lent, more = lent || lender, more || !lender && done+most < block
			switch {
			case from == a.me && done == 0:
				cpu.CopyShared(dst[from*block:][:block], src[from*block:])
			case from == a.me:
			case !lender:
				cpu.CopyShared(piece(dst, from), a.part(from, (n-1)*size)[(k-1)*size:][:size])
			}
		}
		// A whole block would overwrite pieces that this member has yet to stage, so these come last.
		for k := 1; k < n && lent && !more; k++ {
			if from := (a.me + k) % n; a.lentBy(from) {
				read = read && a.borrow(from, dst[from*block:][:block], a.me*block)
			}
		}
	}
	if lent {
		return a.repay(read)
	}
	return nil
}
