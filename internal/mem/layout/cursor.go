package layout

import (
	"unsafe" // for a copy without bounds checks, whose bounds Holds has checked

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/mem/fault"
)

// A Cursor reads and writes a Buffer by offset. Any offset works. It remembers
// its place in a vector, so that moving costs only the parts passed over.
//
// Every method leaves out what lies beyond the end of the Buffer. Once its memory
// has faulted, the Buffer is invalid and is not touched again: ask Fault before
// relying on what Pack or Unpack did.
type Cursor struct {
	buf   Buffer
	part  int // the vector's part, or the list's run, that was used last
	start int // the offset of that part, or the outer list's run
}

// Reset points c at b. Reset(Buffer{}) lets go of the memory.
func (c *Cursor) Reset(b Buffer) { c.buf, c.part, c.start = b, 0, 0 }

// Forget lets go of the memory, for less than Reset costs. Only Reset may follow.
func (c *Cursor) Forget() { c.buf.base = nil }

// Holds reports whether the Buffer is one run with room for n bytes.
func (c *Cursor) Holds(n int) bool { return c.buf.stride == 0 && n <= c.buf.size }

// StoreShort stores src, for which Holds is true, at the start if it has 8 to 16
// bytes and cannot fault, which needs no call. It reports whether it did.
func (c *Cursor) StoreShort(src []byte) bool {
	return fault.ImmuneAt(c.buf.base) && storeShort(c.buf.base, src)
}

// Fault returns [fault.Err] if the memory has faulted since Reset, and [ErrFreed] if it has gone.
func (c *Cursor) Fault() error {
	if c.buf.stride >= 0 {
		return nil
	}
	return c.buf.fault()
}

func (b Buffer) fault() error {
	switch {
	case b.base == unsafe.Pointer(&fault.Err):
		return fault.Err
	case b.stride == selected && b.base != nil:
		return b.selection().err()
	}
	return nil
}

// SetFault records a fault that was met in one of the Buffer's pieces.
func (c *Cursor) SetFault() {
	c.Reset(Buffer{base: unsafe.Pointer(&fault.Err), size: c.buf.size, stride: invalid})
}

// CopyShort is StoreShort for a slice.
func CopyShort(dst, src []byte) bool {
	return len(dst) >= len(src) && storeShort(unsafe.Pointer(unsafe.SliceData(dst)), src)
}

func storeShort(to unsafe.Pointer, src []byte) bool {
	n := len(src) - 8
	if uint(n) > 8 {
		return false
	}
	from := unsafe.Pointer(unsafe.SliceData(src))
	*(*[8]byte)(to) = *(*[8]byte)(from)
	*(*[8]byte)(unsafe.Add(to, n)) = *(*[8]byte)(unsafe.Add(from, n))
	return true
}

// Buffer returns what c points at.
func (c *Cursor) Buffer() Buffer { return c.buf }

// Pack fills dst with the bytes from offset off on.
func (c *Cursor) Pack(dst []byte, off int) { c.move(dst, off, true) }

// Unpack stores src at offset off.
func (c *Cursor) Unpack(off int, src []byte) { c.move(src, off, false) }

// Piece returns the contiguous run at offset off, cut to n bytes. It is empty
// only if n is zero or off is not inside the Buffer.
func (c *Cursor) Piece(off, n int) []byte {
	b := c.buf
	if n = c.clip(off, n); n == 0 {
		return nil
	}
	switch {
	case b.stride == 0:
		return b.run(off, n)
	case b.stride > 0:
		i, skip := off/b.block, off%b.block
		return b.run(i*b.stride+skip, min(n, b.block-skip))
	case b.stride == selected:
		return c.selectedPiece(off, n)
	}
	p := c.seek(off)
	if p == nil { // The memory has faulted, or the caller shortened a part.
		return spare(n)
	}
	n = min(n, len(p))
	return p[:n:n]
}

// spare stands for up to n bytes that are missing, and lets an operation end.
func spare(n int) []byte { return make([]byte, min(n, 4096)) }

// Parts appends to parts at most maxParts runs that hold the n bytes at offset
// off, and returns how many of those bytes the runs cover.
func (c *Cursor) Parts(parts [][]byte, off, n, maxParts int) ([][]byte, int) {
	n = c.clip(off, n)
	covered := 0
	for ; covered < n && maxParts > 0; maxParts-- {
		p := c.Piece(off+covered, n-covered)
		parts = append(parts, p)
		covered += len(p)
	}
	return parts, covered
}

// clip returns how many of the n bytes at off exist.
func (c *Cursor) clip(off, n int) int {
	if off < 0 {
		return 0
	}
	return max(0, min(n, c.buf.size-off))
}

// seek moves to the vector's part that holds off, and returns it from there on.
func (c *Cursor) seek(off int) []byte {
	parts := c.buf.parts()
	i, start := c.part, c.start
	if off < start-off {
		i, start = 0, 0
	}
	for i > 0 && start > off {
		i--
		start -= len(parts[i])
	}
	for ; i < len(parts) && start <= off; i++ {
		if off-start < len(parts[i]) {
			c.part, c.start = i, start
			return parts[i][off-start:]
		}
		start += len(parts[i])
	}
	return nil
}

// move copies between flat and the bytes at off: into flat if pack is set.
func (c *Cursor) move(flat []byte, off int, pack bool) {
	if c.buf.stride >= 0 && fault.ImmuneAt(c.buf.base) {
		c.copy(flat, off, pack)
	} else if len(flat) > 0 && c.buf.Staged() || !fault.Try(func() { c.copy(flat, off, pack) }) {
		c.SetFault()
	}
}

func (c *Cursor) copy(flat []byte, off int, pack bool) {
	b := c.buf
	switch flat = flat[:c.clip(off, len(flat))]; {
	case len(flat) == 0:
	case b.stride == 0:
		exchange(flat, b.run(off, len(flat)), pack)
	case b.stride > 0:
		b.moveStrided(flat, off, pack)
	case b.stride == selected:
		c.moveSelected(flat, off, pack)
	default:
		c.moveVector(flat, off, pack)
	}
}

func (c *Cursor) moveVector(flat []byte, off int, pack bool) {
	p, parts := c.seek(off), c.buf.parts()
	for i, found := c.part, p != nil; found; p = parts[i] {
		n := exchange(flat, p, pack)
		if n == len(flat) {
			c.part, c.start = i, off+len(p)-len(parts[i])
			return
		}
		flat, off, i = flat[n:], off+n, i+1
		if n <= maxShortPart {
			count, length := copyShortParts(flat, parts[i:], pack)
			flat, off, i = flat[length:], off+length, i+count
		}
		if i == len(parts) {
			break
		}
	}
	if pack {
		clear(flat) // The caller shortened a part: send zeros, not what flat held before.
	}
}

const maxShortPart = 64

// copyShortParts copies the first parts for as long as they have 8 to maxShortPart bytes and fit into
// flat, which is not empty, with room to spare. It returns their number and their length. It makes
// no call, which would cost more than such a copy.
func copyShortParts(flat []byte, parts [][]byte, pack bool) (count, length int) {
	base := unsafe.Pointer(&flat[0])
	for i, part := range parts {
		n := len(part)
		if uint(n-8) > maxShortPart-8 || n >= len(flat)-length {
			return i, length
		}
		dst, src := unsafe.Add(base, length), unsafe.Pointer(unsafe.SliceData(part))
		if !pack {
			dst, src = src, dst
		}
		// The compiler makes a call of any word that is longer than 16 bytes.
		if n < 16 {
			copyEnds[[8]byte](dst, src, n-8)
		} else {
			copyEnds[[16]byte](dst, src, n-16)
		}
		if n > 32 {
			*(*[16]byte)(unsafe.Add(dst, 16)) = *(*[16]byte)(unsafe.Add(src, 16))
		}
		if n > 48 {
			*(*[16]byte)(unsafe.Add(dst, 32)) = *(*[16]byte)(unsafe.Add(src, 32))
		}
		length += n
	}
	return len(parts), length
}

// copyEnds copies one W and extra bytes, which a second W that overlaps the first covers.
func copyEnds[W word](dst, src unsafe.Pointer, extra int) {
	*(*W)(dst) = *(*W)(src)
	*(*W)(unsafe.Add(dst, extra)) = *(*W)(unsafe.Add(src, extra))
}

func exchange(flat, run []byte, pack bool) int {
	if pack {
		return cpu.CopyShared(flat, run)
	}
	return cpu.CopyShared(run, flat)
}
