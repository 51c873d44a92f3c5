package memory

import "math/bits"

// Sizes are rounded up to a class: multiples of 16 up to 128, and from there
// eight classes to each doubling, so that at most an eighth is wasted.
func classOf(n int) (class, size int) {
	shift := max(4, bits.Len(uint(n-1))-4)
	steps := (n-1)>>shift + 1
	return (shift-4)*8 + steps - 1, steps << shift
}

// Rounded returns the capacity of the buffer that Buffers.Get gives for n.
func Rounded(n int) int {
	if n == 0 {
		return 0
	}
	_, size := classOf(n)
	return size
}

const (
	maxPooled   = 2 << 20 // larger buffers are left to the garbage collector
	maxIdle     = 4 << 20 // bytes that a pool keeps
	poolClasses = 120     // classOf(maxPooled) + 1
)

// Buffers recycles byte slices for one worker, under its lock. The zero value is empty.
type Buffers struct {
	free [poolClasses][][]byte
	idle int
}

// Get returns n bytes with any contents.
func (p *Buffers) Get(n int) []byte {
	if n == 0 {
		return nil
	}
	class, size := classOf(n)
	if size <= maxPooled {
		if free := p.free[class]; len(free) > 0 {
			b := free[len(free)-1]
			free[len(free)-1] = nil
			p.free[class] = free[:len(free)-1]
			p.idle -= size
			return b[:n]
		}
	}
	return make([]byte, n, size)
}

// Put takes back what Get returned.
func (p *Buffers) Put(b []byte) {
	if size := cap(b); size > 0 && size <= maxPooled && p.idle+size <= maxIdle {
		class, _ := classOf(size)
		p.free[class] = append(p.free[class], b)
		p.idle += size
	}
}

// Trim lets go of every idle buffer.
func (p *Buffers) Trim() {
	if p.idle > 0 {
		*p = Buffers{}
	}
}
