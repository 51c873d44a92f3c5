package shmem

import (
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
// the root is as many ahead as its ring holds.
func (a *exchangeArea) broadcast(root int, data []byte) error {
	const pieceSize = 64 << 10
	for first := true; first || len(data) > 0; first = false {
		piece := data[:min(len(data), pieceSize)]
		data = data[len(piece):]
		err := a.stageFrom(root, piece)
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

// broadcastAhead is a broadcast in a single step, in which the root waits for nobody
// and the others only for the root. The area must hold the whole team.
func (a *exchangeArea) broadcastAhead(c call, root int, data []byte) error {
	if err := a.stageFrom(root, data); err != nil {
		return err
	}
	d := c.digest()
	a.record(d)
	if err := a.follow(d, root); err != nil || a.me == root {
		return err
	}
	if a.cell(root, a.step).digest != d {
		if err := a.awaitAll(a.step); err != nil {
			return err
		}
		return a.team.explain(c, nil)
	}
	cpu.CopyShared(data, a.part(root, len(data)))
	return nil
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

// gather fills in the other members' blocks of data. Block i lies from starts[i] to starts[i+1].
func (a *exchangeArea) gather(data []byte, starts []int) error {
	for done, more := 0, true; more; done += a.maxPayload {
		piece := func(i int) []byte {
			start := min(starts[i]+done, starts[i+1])
			return data[start:min(start+a.maxPayload, starts[i+1])]
		}
		if err := a.stage(piece(a.me)); err != nil {
			return err
		}
		if err := a.finish(); err != nil {
			return err
		}
		more = false
		for i := range a.ranks {
			if i != a.me {
				cpu.CopyShared(piece(i), a.part(i, len(piece(i))))
			}
			more = more || starts[i]+done+a.maxPayload < starts[i+1]
		}
	}
	return nil
}

// allToAll moves the same piece of every block in each step, so dst may be src itself.
// A payload has the pieces for the other members, from the next one on.
func (a *exchangeArea) allToAll(dst, src []byte) error {
	n := len(a.ranks)
	block, most := len(src)/n, a.maxPayload/(n-1)
	if block >= minLoan && !a.loansFail {
		if done, err := a.borrowBlocks(dst, src); done || err != nil {
			return err
		}
	}
	if most > cpu.CacheLine {
		most -= most % cpu.CacheLine
	}
	for done := 0; done < block; done += most {
		size := min(most, block-done)
		piece := func(data []byte, i int) []byte { return data[i%n*block+done:][:size] }
		room, err := a.begin((n - 1) * size)
		if err != nil {
			return err
		}
		for k := 1; k < n; k++ {
			cpu.CopyShared(room[(k-1)*size:], piece(src, a.me+k))
		}
		if err := a.finish(); err != nil {
			return err
		}
		cpu.CopyShared(piece(dst, a.me), piece(src, a.me))
		for k := 1; k < n; k++ {
			from := (a.me + n - k) % n
			cpu.CopyShared(piece(dst, from), a.part(from, (n-1)*size)[(k-1)*size:][:size])
		}
	}
	return nil
}
