package layout

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

// A model is a layout beside the plain list of the indices that it names.
type model struct {
	buf     Buffer
	memory  []byte
	indices []int
}

func noise(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

func (m *model) take(at, n int) []byte {
	for i := range n {
		m.indices = append(m.indices, at+i)
	}
	return m.memory[at : at+n]
}

func randomModel(rng *rand.Rand) *model {
	m := new(model)
	switch rng.IntN(5) {
	case 0:
		m.memory = noise(rng, rng.IntN(300))
		m.buf = Bytes(m.take(0, len(m.memory)))
	case 1, 2:
		const slot = 24
		parts := make([][]byte, rng.IntN(20))
		m.memory = noise(rng, slot*len(parts))
		for i, place := range rng.Perm(len(parts)) {
			parts[i] = m.take(place*slot, max(0, rng.IntN(slot+8)-8))
		}
		m.buf = Vector(parts)
	default:
		elem, block, count := 1<<rng.IntN(5), 1+rng.IntN(1+rng.IntN(12)), 1+rng.IntN(20)
		stride := block + rng.IntN(4)
		m.memory = noise(rng, ((count-1)*stride+block)*elem)
		for i := range count {
			m.take(i*stride*elem, block*elem)
		}
		m.buf = Strided(m.memory, elem, block, stride, count)
	}
	return m
}

func (m *model) read(off, n int) []byte {
	var b []byte
	for _, i := range m.indices[off : off+n] {
		b = append(b, m.memory[i])
	}
	return b
}

func TestCursorAgreesWithIndexing(t *testing.T) {
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := randomModel(rng)
		if m.buf.Err() != nil || m.buf.Len() != len(m.indices) {
			t.Fatalf("seed %d: length %d, want %d; error %v", seed, m.buf.Len(), len(m.indices), m.buf.Err())
		}
		var c Cursor
		c.Reset(m.buf)
		if all, _ := c.Parts(nil, 0, math.MaxInt, math.MaxInt); len(all) != m.buf.Pieces() {
			t.Fatalf("seed %d: %d runs, but Pieces is %d", seed, len(all), m.buf.Pieces())
		}
		for range 12 {
			off := rng.IntN(len(m.indices) + 1)
			n := rng.IntN(len(m.indices) - off + 1)
			if err := m.step(rng, &c, off, n); err != nil {
				t.Fatalf("seed %d, %v, %d bytes at %d: %v", seed, m.buf.Class(), n, off, err)
			}
		}
	}
}

func (m *model) step(rng *rand.Rand, c *Cursor, off, n int) error {
	switch rng.IntN(3) {
	case 0:
		got := noise(rng, n+1)
		want := append(m.read(off, n), got[n])
		if c.Pack(got[:n], off); !bytes.Equal(got, want) {
			return fmt.Errorf("Pack gave %x, want %x", got, want)
		}
	case 1:
		src, want := noise(rng, n), slices.Clone(m.memory)
		for i, b := range src {
			want[m.indices[off+i]] = b
		}
		if c.Unpack(off, src); !bytes.Equal(m.memory, want) {
			return fmt.Errorf("Unpack left %x, want %x", m.memory, want)
		}
	default:
		limit := 1 + rng.IntN(8)
		parts, covered := c.Parts(nil, off, n, limit)
		if len(parts) > limit || covered > n || covered < n && len(parts) < limit {
			return fmt.Errorf("%d of at most %d parts cover %d bytes", len(parts), limit, covered)
		}
		if !bytes.Equal(bytes.Join(parts, nil), m.read(off, covered)) {
			return fmt.Errorf("wrong parts %x", parts)
		}
		if n > 0 && &parts[0][0] != &m.memory[m.indices[off]] {
			return fmt.Errorf("the part at %d is a copy", off)
		}
	}
	return nil
}

func TestCursorStopsAtTheEnd(t *testing.T) {
	memory := []byte("abcdefgh")
	for _, b := range []Buffer{Bytes(memory[:4]), Vector([][]byte{memory[:2], memory[4:6]}), Strided(memory, 1, 1, 2, 4)} {
		var c Cursor
		c.Reset(b)
		got := []byte("....")
		for _, off := range []int{-1, 4, math.MaxInt, math.MinInt} {
			c.Pack(got, off)
			c.Unpack(off, got)
			if p := c.Piece(off, 1); len(p) != 0 {
				t.Errorf("%v: a piece at %d", b.Class(), off)
			}
		}
		if c.Pack(got, 3); string(got[1:]) != "..." || got[0] == '.' || string(memory) != "abcdefgh" {
			t.Errorf("%v: packed %q and left %q", b.Class(), got, memory)
		}
	}
}

func TestInvalidLayouts(t *testing.T) {
	b := make([]byte, 80)
	for _, c := range []struct {
		buf  Buffer
		want string
	}{
		{Strided(b, 8, 1, 5, 3), "needs 11 elements and the slice has 10"},
		{Strided(b, 8, 11, 0, 1), "needs 11 elements"},
		{Strided(nil, 1, 1, 1, 1), "the slice has 0"},
		{Strided(b, 1, -1, 1, 1), "negative"},
		{Strided(b, 1, 1, -1, 2), "negative"},
		{Strided(b, 1, 1, 1, -1), "negative"},
		{Strided(b, 0, 1, 1, 1), "no size"},
		{Strided(b, 1, 2, 1, 2), "overlap"},
		{Strided(b, 1, 1, 0, 2), "overlap"},
		{Strided(b, 1, 1, math.MaxInt, 2), "overflows"},
		{Strided(b, 1, 1, math.MaxInt/2+1, 5), "overflows"},
		{Strided(b, 8, math.MaxInt/4+1, 0, 1), "overflows"},
	} {
		if err := c.buf.Err(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("error %v, want %q", err, c.want)
		}
		if _, ok := c.buf.Contiguous(); ok || c.buf.Len() != 0 || c.buf.Pieces() != 0 {
			t.Errorf("%q: the layout can be used", c.want)
		}
	}
}

func FuzzStrided(f *testing.F) {
	f.Add(8, 1, 3, 4)
	f.Add(2, 1, math.MaxInt/2+1, 3)
	f.Fuzz(func(t *testing.T, elem, block, stride, count int) {
		memory := make([]byte, 256)
		b := Strided(memory, elem, block, stride, count)
		if b.Err() != nil || b.Len() == 0 {
			return
		}
		n := func(i int) *big.Int { return big.NewInt(int64(i)) }
		extent := n(count - 1)
		extent.Mul(extent, n(stride)).Add(extent, n(block)).Mul(extent, n(elem))
		if extent.Cmp(n(len(memory))) > 0 || b.Len() != elem*block*count {
			t.Fatalf("accepted %d bytes that reach to %v", b.Len(), extent)
		}
	})
}

func TestContiguousLayoutsAreNormalised(t *testing.T) {
	b := []byte("abcdefgh")
	for i, c := range []struct {
		buf  Buffer
		want string
	}{
		{Buffer{}, ""},
		{Vector(nil), ""},
		{Vector([][]byte{nil, b[2:5], {}}), "cde"},
		{Strided(b, 2, 1, 1, 3), "abcdef"},
		{Strided(b, 1, 3, 100, 1), "abc"},
		{Strided(nil, 1, 0, 5, 5), ""},
		{Strided(nil, 1, 5, 5, 0), ""},
	} {
		if got, ok := c.buf.Contiguous(); !ok || string(got) != c.want || c.buf.Class() != Contiguous {
			t.Errorf("layout %d: %q, %v; want %q", i, got, ok, c.want)
		}
	}
}

func TestVectorChangedByItsOwner(t *testing.T) {
	parts := [][]byte{[]byte("ab"), []byte("cd"), []byte("ef")}
	var c Cursor
	c.Reset(Vector(parts))
	parts[2] = nil
	if c.Buffer().Err() == nil {
		t.Error("the change went unnoticed")
	}
	got := []byte("stale!")
	if c.Pack(got, 0); string(got) != "abcd\x00\x00" {
		t.Errorf("packed %q", got)
	}
	if _, n := c.Parts(nil, 0, 6, 10); n != 6 {
		t.Errorf("the parts cover %d bytes, so a sender would never finish", n)
	}
}

// A cursor that searched from the start would take 10^10 steps here.
func TestHundredThousandPieces(t *testing.T) {
	const pieces = 100_000
	want := noise(rand.New(rand.NewPCG(1, 0)), pieces)
	got := make([]byte, pieces)
	from, to := make([][]byte, 2*pieces), make([][]byte, 2*pieces)
	for i := range pieces {
		from[2*i], to[2*i+1] = want[i:i+1], got[i:i+1]
	}
	var src, dst Cursor
	src.Reset(Vector(from))
	dst.Reset(Vector(to))
	for off := range pieces {
		dst.Unpack(off, src.Piece(off, 7))
	}
	if !bytes.Equal(got, want) || src.Buffer().Pieces() != pieces {
		t.Error("the copy differs")
	}
}

func TestBuffersAreCheap(t *testing.T) {
	if size := unsafe.Sizeof(Buffer{}); size > 32 {
		t.Errorf("a Buffer has %d bytes, too many for registers", size)
	}
	memory, flat := make([]byte, 4096), make([]byte, 64)
	parts := [][]byte{memory[:40], memory[100:140]}
	var c Cursor
	allocs := testing.AllocsPerRun(10, func() {
		for _, b := range [...]Buffer{Bytes(memory), Vector(parts), Strided(memory, 1, 1, 300, 10)} {
			c.Reset(b)
			c.Pack(flat, 1)
			c.Unpack(1, flat)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkColumn(b *testing.B) {
	benchmarkColumn[uint8](b)
	benchmarkColumn[uint16](b)
	benchmarkColumn[float32](b)
	benchmarkColumn[float64](b)
	benchmarkColumn[complex128](b)
}

func benchmarkColumn[T any](b *testing.B) {
	const rows, columns = 1024, 3
	matrix, column := make([]T, rows*columns), make([]T, rows)
	size := int(unsafe.Sizeof(matrix[0]))
	raw := func(s []T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*size) }
	b.Run(fmt.Sprintf("%d/cursor", size), func(b *testing.B) {
		var c Cursor
		for range b.N {
			c.Reset(Strided(raw(matrix), size, 1, columns, rows))
			c.Pack(raw(column), 0)
		}
	})
	b.Run(fmt.Sprintf("%d/loop", size), func(b *testing.B) {
		matrix, column := matrix, column
		for range b.N {
			for i := range column {
				column[i] = matrix[i*columns]
			}
		}
	})
}
