package shmem

import (
	"sync/atomic"
	"unsafe" // slots lie in mapped memory

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/cpu"
)

// An exchangeArea is memory that a team's members on one host share. In each exchange
// every member fills a slot and waits for all the others' slots. That is one step
// however many they are, so PEs that outnumber the cores each need one turn.
//
//	| a bell for each member | the slots of member 0 | those of member 1 | ...
//
// Exchanges use a member's slots in turn. A member can start the next exchange while
// others still read this one's, but cannot finish it until they have started it too.
type exchangeArea struct {
	team  *Team
	ranks []int // in the team; the first is the leader, who owns the memory
	me    int   // index in ranks

	region *weft.Region     // the leader's
	remote *weft.Remote     // the others'
	links  []*weft.Endpoint // by index: the leader has one to each member, and they to it

	bells []bell
	slots [turns][]*slot
	count uint64 // exchanges so far
}

const (
	// slotSize is the most bytes that a member passes in one exchange.
	slotSize = 32<<10 - 32

	// Two slots a member would be correct. With more, nobody is still reading the
	// next one, so its cache line can be fetched while this exchange waits.
	turns = 4
)

type slot struct {
	count uint64 // of the exchange that it holds; published last
	digest
	_       uint64
	payload [slotSize]byte // starts in the cache line of count
	_       [grain]byte    // keeps the slots' first lines in different cache sets
}

func bellBytes(members int) int { return (members*bellSize + grain - 1) &^ (grain - 1) }

func areaBytes(members int) int { return bellBytes(members) + turns*members*sizeOf[slot]() }

// lay divides the memory of an exchange area that was made for the given ranks, and
// drops those of them that turned out not to share it.
func (b *exchangeArea) lay(memory []byte, shares func(rank int) bool) {
	slots := elementsOf[slot](memory[bellBytes(len(b.ranks)):])
	n := 0
	for i, rank := range b.ranks {
		if !shares(rank) {
			continue
		}
		if rank == b.team.rank {
			b.me = n
		}
		b.ranks[n], b.links[n] = rank, b.links[i]
		for turn := range turns {
			b.slots[turn] = append(b.slots[turn], &slots[n*turns+turn])
		}
		n++
	}
	b.ranks, b.links = b.ranks[:n], b.links[:n]
	b.bells = unsafe.Slice(bellAt(memory), n)
}

// exchange publishes a payload and waits for everybody's. It returns d, or
// a mismatch unless all passed the same.
func (b *exchangeArea) exchange(d digest, payload []byte) (digest, error) {
	b.count++
	count, slots := b.count, b.slots[b.count%turns]
	mine := slots[b.me]
	copy(mine.payload[:], payload)
	mine.digest = d
	// Pairs with the load in arrived: whoever sees the count sees the slot, and
	// all that this PE stored in any mapping before.
	cpu.StoreRelease64(&mine.count, count)

	cpu.PrefetchWrite(unsafe.Pointer(b.slots[(count+1)%turns][b.me]), 1)

	next := 0
	arrived := func() bool {
		for ; next < len(slots); next++ {
			if next == b.me {
				continue
			}
			if atomic.LoadUint64(&slots[next].count) != count {
				return false
			}
			if slots[next].digest != d {
				d = digest{}
			}
		}
		return true
	}
	if err := b.team.pe.await(&b.bells[b.me], arrived); err != nil {
		return d, err
	}
	// Only the leader has a link to everybody, so the others wake it to wake the rest.
	if b.me != 0 {
		b.bells[0].ring(b.links[0])
		return d, nil
	}
	for i := 1; i < len(b.bells); i++ {
		b.bells[i].ring(b.links[i])
	}
	return d, nil
}

// part returns the slot of a member in the last exchange.
func (b *exchangeArea) part(i int) []byte { return b.slots[b.count%turns][i].payload[:] }

// total combines all payloads into dst, in the same order on every member. It
// takes this one's from mine, since its slot has moved to the readers' caches.
func (b *exchangeArea) total(dst, mine []byte, combine combiner) {
	for i := range b.ranks {
		src := mine
		if i != b.me {
			src = b.part(i)[:len(dst)]
		}
		if i == 0 {
			copy(dst, src)
		} else {
			combine(dst, src)
		}
	}
}

// fold combines into dst what the other members below n passed at off.
func (b *exchangeArea) fold(dst []byte, off, n int, combine combiner) {
	for i := range n {
		if i != b.me {
			combine(dst, b.part(i)[off:][:len(dst)])
		}
	}
}

// check fails if what was read from the area may have been zeros, because its leader has left.
func (b *exchangeArea) check() error {
	if b.bells[0].gone() {
		return b.team.pe.blame(b.team.WorldRank(b.ranks[0]), errRevoked)
	}
	return nil
}

// pass is an exchange within a call that the members have agreed on.
func (b *exchangeArea) pass(payload []byte) error {
	_, err := b.exchange(digest{}, payload)
	return err
}

// broadcast copies the data of member root to the others.
func (b *exchangeArea) broadcast(root int, data []byte) error {
	for ; len(data) > 0; data = data[min(len(data), slotSize):] {
		var piece []byte
		if b.me == root {
			piece = data
		}
		if err := b.pass(piece); err != nil {
			return err
		}
		if b.me != root {
			copy(data, b.part(root))
		}
	}
	return nil
}

// reduce has each member combine a share of each piece, and pass the result round.
// An element must fit a slot.
func (b *exchangeArea) reduce(data []byte, size int, combine combiner) error {
	for len(data) > 0 {
		piece := data[:min(len(data), slotSize/size*size)]
		data = data[len(piece):]
		shares := evenly(len(piece), size, len(b.ranks))
		if err := b.pass(piece); err != nil {
			return err
		}
		mine := piece[shares(b.me):shares(b.me+1)]
		if len(mine) > 0 {
			b.fold(mine, shares(b.me), len(b.ranks), combine)
		}
		if err := b.pass(mine); err != nil {
			return err
		}
		for i := range b.ranks {
			if i != b.me {
				copy(piece[shares(i):shares(i+1)], b.part(i))
			}
		}
	}
	return nil
}

// gather fills in the other members' blocks of data. Block i lies from starts[i] to starts[i+1].
func (b *exchangeArea) gather(data []byte, starts []int) error {
	for done, more := 0, true; more; done += slotSize {
		rest := func(i int) []byte { return data[min(starts[i]+done, starts[i+1]):starts[i+1]] }
		if err := b.pass(rest(b.me)); err != nil {
			return err
		}
		more = false
		for i := range b.ranks {
			if i != b.me {
				copy(rest(i), b.part(i))
			}
			more = more || len(rest(i)) > slotSize
		}
	}
	return nil
}
