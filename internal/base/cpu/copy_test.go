package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyAgreesWithTheBuiltIn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	got := make([]byte, 24<<10)
	for i := range got {
		got[i] = byte(random.Uint32())
	}
	want := bytes.Clone(got)
	for range 2000 {
		// The ranges often overlap, in either direction, and differ in length.
		to, from := random.IntN(16<<10), random.IntN(16<<10)
		toEnd, fromEnd := to+random.IntN(8<<10), from+random.IntN(8<<10)
		n, m := CopyShared(got[to:toEnd], got[from:fromEnd]), copy(want[to:toEnd], want[from:fromEnd])
		if n != m || !bytes.Equal(got, want) {
			t.Fatalf("copying [%d:%d] to [%d:%d] gave %d bytes, want %d, or other contents", from, fromEnd, to, toEnd, n, m)
		}
		fresh := random.IntN(len(got) - 512)
		for i := fresh; i < fresh+512; i++ {
			got[i] = byte(random.Uint32())
			want[i] = got[i]
		}
	}
}

func TestLongCopiesStopAtTheShorterSlice(t *testing.T) {
	src := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for _, n := range []int{1<<20 - 1, 1 << 20, 3<<20 + 5, 16<<20 + 1} {
		for _, lengths := range [][2]int{{n, n + 9}, {n + 9, n}} {
			dst := make([]byte, n+10)
			if got := CopyShared(dst[1:][:lengths[0]], src[:lengths[1]]); got != n || !bytes.Equal(dst[1:][:n], src[:n]) || !bytes.Equal(dst[1+n:], make([]byte, 9)) {
				t.Errorf("lengths %v: %d bytes were copied, or the wrong ones", lengths, got)
			}
		}
	}
}
