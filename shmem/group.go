package shmem

import (
	"cmp"
	"errors"
	"math/bits"

	"github.com/weft-hpc/weft"
)

// A group is some of a team's members, and the algorithms that they run by
// message. Members are known by their index in it.
type group struct {
	team    *Team
	ranks   []int // in the team
	me      int   // or nobody
	channel channel
	flags   weft.Flag // of its sends
}

const nobody = -1

func (t *Team) groupOf(in func(rank int) bool) group {
	g := group{team: t, me: nobody, channel: channelGroup}
	for rank := range t.members {
		if in(rank) {
			if rank == t.rank {
				g.me = len(g.ranks)
			}
			g.ranks = append(g.ranks, rank)
		}
	}
	return g
}

func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }

// around returns the member d places after this one, or before it if d is negative.
func (g *group) around(d int) int { return (g.me + d + len(g.ranks)) % len(g.ranks) }

// A step is a send and a receive under way. Either may be missing.
type step struct {
	to, from   int // world ranks
	send, recv weft.Request
	err        error // of the dial
}

// start posts the receive first, so that the partner's message finds it waiting.
func (g *group) start(to int, out weft.Buffer, from int, in weft.Buffer) step {
	t, s := g.team, step{to: nobody, from: nobody}
	if from != nobody {
		s.from = t.WorldRank(g.ranks[from])
		s.recv = t.pe.worker.StartRecv(weft.Match{Tag: tag(t.members[t.rank].id, g.channel, s.from)}, in)
	}
	if to != nobody {
		m := t.members[g.ranks[to]]
		ep, err := t.pe.dial(m.world)
		if s.to, s.err = m.world, err; err == nil {
			s.send = ep.StartSend(tag(m.id, g.channel, t.pe.rank), out, g.flags)
		}
	}
	return s
}

// finish ends both halves of a step. A failure ends the job, and with it the other half.
func (g *group) finish(s step) error {
	pe, err := g.team.pe, s.err
	if s.to != nobody && err == nil {
		err = pe.wait(s.send)
	}
	err = pe.blame(s.to, err)
	if s.from != nobody {
		// Only members that disagree send too much, which the label at the start shows.
		if failure := pe.wait(s.recv); !errors.Is(failure, weft.ErrTruncated) {
			err = cmp.Or(err, pe.blame(s.from, failure))
		}
	}
	return err
}

func (g *group) swap(to int, out weft.Buffer, from int, in weft.Buffer) error {
	return g.finish(g.start(to, out, from, in))
}

// A division gives the offset at which a member's block starts, and for the
// number of members the end of the last.
type division func(i int) int

// blocksOf is the division into blocks of one size.
func blocksOf(size int) division { return func(i int) int { return i * size } }

// evenly divides length bytes among n members without cutting an element.
func evenly(length, size, n int) division {
	each, left := length/size/n, length/size%n
	return func(i int) int { return (i*each + min(i, left)) * size }
}

// blocks returns count blocks of data from first on, in two parts since they may wrap around.
func (g *group) blocks(data []byte, at division, first, count int) (head, tail []byte) {
	n := len(g.ranks)
	return data[at(first):at(min(first+count, n))], data[:at(max(first+count-n, 0))]
}

func joined(head, tail []byte) weft.Buffer {
	if len(tail) == 0 {
		return weft.Bytes(head)
	}
	return weft.Vector(head, tail)
}

// gather fills in the other members' blocks of data. Each step doubles the run of
// blocks that a member has, for any number of members (Bruck's algorithm).
func (g *group) gather(data []byte, at division) error {
	for n, d := len(g.ranks), 1; d < n; d *= 2 {
		count := min(d, n-d)
		out, in := joined(g.blocks(data, at, g.me, count)), joined(g.blocks(data, at, g.around(d), count))
		if err := g.swap(g.around(-d), out, g.around(d), in); err != nil {
			return err
		}
	}
	return nil
}

// reduce runs gather backwards, combining as it goes, which leaves each member
// with the result for its own block, and then forwards.
func (g *group) reduce(data []byte, size int, combine combiner) error {
	n := len(g.ranks)
	if n == 1 {
		return nil
	}
	at := evenly(len(data), size, n)
	spare := g.team.spare(at(n / 2)) // No step moves more blocks, and the first are the largest.
	for d := floorPowerOfTwo(n - 1); d > 0; d /= 2 {
		count := min(d, n-d)
		head, tail := g.blocks(data, at, g.me, count)
		in := spare[:len(head)+len(tail)]
		if err := g.swap(g.around(d), joined(g.blocks(data, at, g.around(d), count)), g.around(-d), weft.Bytes(in)); err != nil {
			return err
		}
		if len(head) > 0 {
			combine(head, in[:len(head)])
		}
		if len(tail) > 0 {
			combine(tail, in[len(head):])
		}
	}
	return g.gather(data, at)
}

// scan doubles, at each step, the run of members that a prefix covers.
func (g *group) scan(data []byte, combine combiner) error {
	in := g.team.spare(len(data))
	for n, d := len(g.ranks), 1; d < n; d *= 2 {
		to, from := g.me+d, max(g.me-d, nobody)
		if to >= n {
			to = nobody
		}
		if err := g.swap(to, weft.Bytes(data), from, weft.Bytes(in)); err != nil {
			return err
		}
		if from != nobody {
			combine(data, in)
		}
	}
	return nil
}

// shift gives each member the data of the one before it, and the first zeros.
func (g *group) shift(data []byte) error {
	in, to := g.team.spare(len(data)), g.me+1
	if to == len(g.ranks) {
		to = nobody
	}
	if g.me == 0 {
		clear(in)
	}
	err := g.swap(to, weft.Bytes(data), max(g.me-1, nobody), weft.Bytes(in))
	copy(data, in)
	return err
}

// allToAll sends each block straight to its member, a few at a time. A member's block
// lies at the same place in src as its answer does in dst.
func (g *group) allToAll(dst, src []byte, at division) (err error) {
	var steps [8]step
	n := len(g.ranks)
	copy(dst[at(g.me):at(g.me+1)], src[at(g.me):])
	for first := 1; first < n && err == nil; first += len(steps) {
		batch := steps[:min(len(steps), n-first)]
		for i := range batch {
			to, from := g.around(first+i), g.around(-first-i)
			batch[i] = g.start(to, weft.Bytes(src[at(to):at(to+1)]), from, weft.Bytes(dst[at(from):at(from+1)]))
		}
		for _, s := range batch {
			err = cmp.Or(err, g.finish(s))
		}
	}
	return err
}

// relays reports whether blocks of this size are worth moving several times, to save messages.
func (g *group) relays(size int) bool {
	const longest, fewestMembers = 512, 6
	return size <= longest && len(g.ranks) >= fewestMembers
}

// relay is allToAll in a logarithmic number of steps and connections, for small
// blocks. One that has k places to go makes a hop for each bit of k.
// spare is twice as long as src.
func (g *group) relay(dst, src, spare []byte) error {
	n, size := len(g.ranks), len(src)/len(g.ranks)
	held, out, in := spare[:n*size], spare[n*size:][:n/2*size], spare[(n+n/2)*size:]
	block := func(b []byte, i int) []byte { return b[i*size:][:size] }
	for k := range n {
		copy(block(held, k), block(src, g.around(k)))
	}
	for d := 1; d < n; d *= 2 {
		count := 0
		for k := d; k < n; k = (k + 1) | d {
			copy(block(out, count), block(held, k))
			count++
		}
		if err := g.swap(g.around(d), weft.Bytes(out[:count*size]), g.around(-d), weft.Bytes(in)); err != nil {
			return err
		}
		for k, i := d, 0; k < n; k, i = (k+1)|d, i+1 {
			copy(block(held, k), block(in, i))
		}
	}
	for k := range n {
		copy(block(dst, g.around(-k)), block(held, k))
	}
	return nil
}
