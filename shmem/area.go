package shmem

import (
	"slices"
	"sync/atomic"
	"unsafe" // the area lies in mapped memory

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// An exchangeArea is memory that a team's members on one host share. They go through
// the same numbered steps. In each, every member publishes a cell with a payload, and
// then waits for the cells that it needs: as a rule all, but in a broadcast only the
// root's. That is one step however many they are, so PEs that outnumber the cores
// each need one turn.
//
//	| a seat for each member | cells of member 0 | its ring | cells of member 1 | ...
//
// A member writes only its own cells, in turn, and its own ring, which holds the
// payloads that do not fit a cell. One that has published a step has finished reading
// the step before, which is how the others know what they may overwrite.
type exchangeArea struct {
	team  *Team
	ranks []int // in the team; the first is the leader, who owns the memory
	me    int   // index in ranks

	region *weft.Region // the leader's
	remote *weft.Remote // the others'

	areaShape
	seats []seat
	cells [][]cell // by member
	rings [][]byte

	step    uint64   // the current one
	reached uint64   // every member is known to have published this step
	head    int      // the chunk of this member's ring where the next payload goes
	offset  int      // and where the current one is
	usedIn  []uint64 // for each chunk of that ring, the last step that used it

	history uint32 // a hash of this member's calls; see cell
	opening call   // what the next step has to agree on, if anything
	turns   turns

	lenders []bool // by member: it has lent its data to the current call
}

// A seat is what a member tells the others of how it waits. It seldom changes.
type seat struct {
	bell
	core atomic.Uint32 // on which it ran lately, if the members take turns
}

// An areaShape is the sizes in an area, which depend on the number of members.
type areaShape struct {
	depth      int // cells of a member, a power of two: how many steps it may be ahead
	maxPayload int // bytes of a member in one step
}

const (
	inlineSize = 96
	chunkSize  = 4 << 10
	minPayload = 128 << 10 // fits a step of any area

	// A payload must never have to overwrite that of the step before, which nobody
	// is known to have finished. That takes a ring of three, since it may skip the end.
	payloadsPerRing = 3
)

// shapeFor gives a large team fewer cells, since each member has everybody's in its cache.
func shapeFor(members int) areaShape {
	const blockSize, maxPayload, allPayloads = 64 << 10, 1 << 20, 16 << 20
	payload := max(min(members*blockSize, maxPayload, allPayloads/members), minPayload, members*8)
	return areaShape{
		depth:      floorPowerOfTwo(min(max(1024/members, 16), 256)),
		maxPayload: roundUp(payload, chunkSize),
	}
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (s areaShape) cellBytes() int   { return roundUp(s.depth*sizeOf[cell](), chunkSize) }
func (s areaShape) memberBytes() int { return s.cellBytes() + payloadsPerRing*s.maxPayload }

func seatBytes(members int) int { return roundUp(members*sizeOf[seat](), chunkSize) }

func areaBytes(members int) int { return seatBytes(members) + members*shapeFor(members).memberBytes() }

// A cell is what a member publishes in one step. It fills two cache lines, of
// which a payload of up to 32 bytes needs only the first.
type cell struct {
	step uint64 // published last
	digest

	// history differs between members once their calls have. It catches the
	// mismatches that some of them did not wait to see.
	history uint32

	chunk   uint16 // where the payload starts in the ring, unless it is inline; or lentChunk
	waitsOn uint16 // waitsOnAll or waitsOnRoot
	inline  [inlineSize]byte
}

const (
	waitsOnAll = iota
	waitsOnRoot
)

// lay divides the memory of an area that was made for the given ranks, and
// drops those of them that turned out not to share it.
func (a *exchangeArea) lay(memory []byte, shares func(rank int) bool) {
	a.areaShape = shapeFor(len(a.ranks))
	rest, n := memory[seatBytes(len(a.ranks)):], 0
	for _, rank := range a.ranks {
		if !shares(rank) {
			continue
		}
		if rank == a.team.rank {
			a.me = n
		}
		own := rest[n*a.memberBytes():][:a.memberBytes()]
		a.ranks[n] = rank
		a.cells, a.rings = append(a.cells, elementsOf[cell](own)[:a.depth]), append(a.rings, own[a.cellBytes():])
		n++
	}
	a.ranks = a.ranks[:n]
	a.seats = elementsOf[seat](memory)[:n]
	a.lenders = make([]bool, n)
	a.usedIn = make([]uint64, payloadsPerRing*a.maxPayload/chunkSize)
}

func (a *exchangeArea) cell(member int, step uint64) *cell {
	// Were consecutive cells neighbours, a reader's processor would prefetch the
	// next ones, and take them from the writer just before it needs them.
	const scatter = 37
	return &a.cells[member][step*scatter&uint64(a.depth-1)]
}

// begin starts a step, and returns the room for this member's payload of n bytes.
func (a *exchangeArea) begin(n int) ([]byte, error) {
	a.step, a.offset = a.step+1, 0
	// The cell, and the chunks, are free once everybody has published the step after their last use.
	needed := max(a.step+1, uint64(a.depth)) - uint64(a.depth)
	if n > inlineSize {
		needed = max(needed, a.takeChunks((n+chunkSize-1)/chunkSize))
	}
	if needed > a.reached {
		// Waiting for more than is needed leaves the others' cache lines alone for a while.
		if err := a.awaitAll(needed + (a.step-1-needed)/2); err != nil {
			return nil, err
		}
	}
	if n <= inlineSize {
		return a.cell(a.me, a.step).inline[:n], nil
	}
	return a.rings[a.me][a.offset*chunkSize:][:n], nil
}

// takeChunks places the current payload, and returns the step that all must have reached first.
func (a *exchangeArea) takeChunks(n int) (needed uint64) {
	// Going back to the start as soon as it is free keeps a ring's part of the cache small.
	if a.head+n > len(a.usedIn) || a.head >= n && slices.Max(a.usedIn[:n]) < a.reached {
		a.head = 0
	}
	a.offset, a.head = a.head, a.head+n
	for i := a.offset; i < a.head; i++ {
		if a.usedIn[i] != 0 {
			needed = max(needed, a.usedIn[i]+1)
		}
		a.usedIn[i] = a.step
	}
	return needed
}

// stage is begin for a payload that is ready.
func (a *exchangeArea) stage(payload []byte) error {
	room, err := a.begin(len(payload))
	cpu.CopyShared(room, payload)
	return err
}

func (a *exchangeArea) publish(d digest, waitsOn uint16) {
	mine := a.cell(a.me, a.step)
	mine.digest, mine.history, mine.chunk, mine.waitsOn = d, a.history, uint16(a.offset), waitsOn
	cpu.RaceRelease()
	// Pairs with the load in published: whoever sees the step sees the cell, its
	// payload, and all that this PE stored in any mapping before.
	cpu.StoreRelease64(&mine.step, a.step)
	cpu.PrefetchWrite(unsafe.Pointer(a.cell(a.me, a.step+1)), 1)
}

func (a *exchangeArea) published(member int, step uint64) bool {
	return atomic.LoadUint64(&a.cell(member, step).step) >= step
}

// awaitMembers waits until the members from first to before end have published a step.
func (a *exchangeArea) awaitMembers(first, end int, step uint64) (err error) {
	arrived := func() bool {
		for ; first < end; first++ {
			if first != a.me && !a.published(first, step) {
				return false
			}
		}
		return true
	}
	if pe := a.team.pe; !pe.waiter.oversubscribed || !pe.waiter.spins || !a.takeTurns(arrived) {
		err = pe.await(&a.seats[a.me].bell, arrived)
	}
	cpu.RaceAcquire()
	return err
}

func (a *exchangeArea) awaitAll(step uint64) error {
	err := a.awaitMembers(0, len(a.ranks), step)
	if err == nil {
		a.reached = step
	}
	return err
}

// ringOthers ends a step. It comes after the step's wait, so that in a barrier
// nobody is woken before the last has arrived.
func (a *exchangeArea) ringOthers() {
	for i := range a.seats {
		b := &a.seats[i].bell
		if i == a.me || b.Load() <= bellQuiet {
			continue
		}
		// A message is not worth a new connection, since the leader has one to everybody.
		if pe, rank := a.team.pe, a.team.WorldRank(a.ranks[i]); pe.peers[rank].ep.Load() != nil {
			pe.ring(b, rank)
		} else {
			b.ringSleepers()
		}
	}
}

// exchange publishes the staged payload and waits for everybody's. It returns d,
// or the digest of a mismatch unless all passed the same.
func (a *exchangeArea) exchange(d digest) (digest, error) {
	a.publish(d, waitsOnAll)
	if err := a.awaitAll(a.step); err != nil {
		return d, err
	}
	a.ringOthers()
	sameCall, sameHistory, allWait := true, true, true
	for i := range a.ranks {
		if i != a.me {
			theirs := a.cell(i, a.step)
			sameCall = sameCall && theirs.digest == d
			sameHistory = sameHistory && theirs.history == a.history
			allWait = allWait && theirs.waitsOn == waitsOnAll
		}
	}
	if !allWait && !a.team.flat() {
		return d, a.team.diverged(errEarlierMismatch)
	}
	// An earlier mismatch is reported only where all will see it.
	if !sameCall || !sameHistory && allWait {
		return digest{}, nil
	}
	return d, nil
}

// follow publishes the staged payload, and waits for that of the root alone.
func (a *exchangeArea) follow(d digest, root int) (err error) {
	a.publish(d, waitsOnRoot)
	if a.me != root && !a.published(root, a.step) {
		err = a.awaitMembers(root, root+1, a.step)
	}
	cpu.RaceAcquire()
	a.ringOthers()
	return err
}

// part returns a member's payload in the current step, which has n bytes.
func (a *exchangeArea) part(member, n int) []byte {
	c := a.cell(member, a.step)
	if n <= inlineSize {
		return c.inline[:n]
	}
	ring := a.rings[member]
	return ring[min(int(c.chunk)*chunkSize, len(ring)-n):][:n]
}

// check fails if what was read from the area may have been zeros, because its leader has left.
func (a *exchangeArea) check() error {
	if a.seats[0].gone() {
		return a.team.pe.blame(a.team.WorldRank(a.ranks[0]), errRevoked)
	}
	return nil
}
