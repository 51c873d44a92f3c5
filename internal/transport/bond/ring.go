package bond

import (
	"math/bits"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// smallRing is the size that a ring starts at, and that an idle bond keeps.
const smallRing = 4 << 10

// A span is the bytes of a stream from one offset up to another.
type span struct{ from, to uint64 }

func (s span) len() int { return int(s.to - s.from) }

// after returns the part of s that lies at or beyond an offset.
func (s span) after(offset uint64) span { return span{min(max(s.from, offset), s.to), s.to} }

// A ring holds a stretch of a stream, each byte at its offset modulo the size.
type ring struct {
	bytes []byte // the length is a power of two
	busy  bool   // a small ring would not have done, since the last trim
}

// run returns as many of the n bytes at offset as lie in one piece.
func (r *ring) run(offset uint64, n int) []byte {
	b := r.bytes[offset&uint64(len(r.bytes)-1):]
	n = min(n, len(b))
	return b[:n:n]
}

func (r *ring) write(offset uint64, data []byte) {
	for len(data) > 0 {
		n := cpu.CopyShared(r.run(offset, len(data)), data) // A long ring has left the cache, and need not be fetched.
		offset, data = offset+uint64(n), data[n:]
	}
}

// fit makes the ring reach from the start of live, which it keeps, up to end.
func (r *ring) fit(live span, end uint64) {
	if need := int(end - live.from); need > smallRing || r.bytes == nil {
		r.busy = true
		if need > len(r.bytes) {
			r.grow(live, need)
		}
	}
}

func (r *ring) grow(live span, need int) {
	old := *r
	r.bytes = make([]byte, max(smallRing, 1<<bits.Len(uint(need-1))))
	for live.len() > 0 {
		b := old.run(live.from, live.len())
		r.write(live.from, b)
		live.from += uint64(len(b))
	}
}

// trim shrinks a ring that has held little since the last call.
func (r *ring) trim(live span) {
	if !r.busy && len(r.bytes) > smallRing && live.len() <= smallRing {
		r.grow(live, smallRing)
	}
	r.busy = false
}
