package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft-hpc/weft"
)

// A lane is one goroutine's share of a run: its tag, buffers and counts.
type lane struct {
	worker *weft.Worker
	ep     *weft.Endpoint
	tag    weft.Tag
	flags  []weft.Flag
	clock  *stopwatch // nil unless single operations are being timed

	// These have an entry for each slot of the window. Slots may share memory.
	requests []weft.Request
	src, dst [][]byte
	offsets  []int // in remote

	remote *weft.Remote
	pager  *pager
	onGPU  weft.Buffer // in place of src and dst

	rewrite, verify    bool
	waitAll            bool
	read               bool // consume has something to do
	sum                byte // of what was read, so that the reads cannot be left out
	produced, consumed uint64

	// For active messages, whose handlers may run on any goroutine.
	waitRegion    *weft.Region
	goal, handled atomic.Int64

	_ [cacheLine]byte // keeps the next lane's counts off this one's lines
}

var errCorrupt = errors.New("verification failed")

// produce returns the next message, in a slot's buffer.
func (l *lane) produce(slot int) []byte {
	if l.rewrite {
		l.write(l.src[slot])
	}
	return l.src[slot]
}

func (l *lane) write(b []byte) {
	if !l.verify {
		clear(b) // The cheapest way to leave every line modified in this core's cache.
		return
	}
	fillPattern(b, l.seed(l.produced))
	l.produced++
}

// consume reads a slot's buffer, and when verifying checks that it holds the next message.
func (l *lane) consume(slot, length int) error {
	b, n := l.dst[slot], l.consumed
	l.consumed++
	if !l.verify {
		var sum byte
		for i := 0; i < len(b); i += cacheLine {
			sum += b[i]
		}
		l.sum = sum
		return nil
	}
	if length != len(b) {
		return fmt.Errorf("message %d: %w: got %d bytes, want %d", n, errCorrupt, length, len(b))
	}
	if err := checkPattern(b, l.seed(n)); err != nil {
		return fmt.Errorf("message %d: %w", n, err)
	}
	return nil
}

// seed identifies message n of this lane.
func (l *lane) seed(n uint64) uint64 { return n<<16 + uint64(l.tag) }

// patternWord mixes seed and offset into all 64 bits, so that a stale, misplaced
// or misdirected piece is unlikely to pass even in a message of one byte.
func patternWord(seed uint64, offset int) uint64 {
	x := (seed*0x9e3779b97f4a7c15 + uint64(offset)) * 0xd1342543de82ef95
	return x ^ x>>37
}

func fillPattern(b []byte, seed uint64) {
	i := 0
	for ; i+8 <= len(b); i += 8 {
		binary.LittleEndian.PutUint64(b[i:], patternWord(seed, i))
	}
	for ; i < len(b); i++ {
		b[i] = patternByte(seed, i)
	}
}

func patternByte(seed uint64, i int) byte { return byte(patternWord(seed, i&^7) >> (i & 7 * 8)) }

func checkPattern(b []byte, seed uint64) error {
	i := 0
	for i+8 <= len(b) && binary.LittleEndian.Uint64(b[i:]) == patternWord(seed, i) {
		i += 8
	}
	for ; i < len(b); i++ {
		if want := patternByte(seed, i); b[i] != want {
			return fmt.Errorf("%w: byte %d of %d is %#02x, want %#02x", errCorrupt, i, len(b), b[i], want)
		}
	}
	return nil
}
