package cpu

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"testing"
	"unsafe" // Atomic takes a pointer
)

var sizes = []int{1, 2, 4, 8}

func encode(size int, v uint64) []byte {
	switch size {
	case 1:
		return []byte{byte(v)}
	case 2:
		return binary.NativeEndian.AppendUint16(nil, uint16(v))
	case 4:
		return binary.NativeEndian.AppendUint32(nil, uint32(v))
	}
	return binary.NativeEndian.AppendUint64(nil, v)
}

// aligned returns 24 bytes that start on an 8-byte boundary.
func aligned() []byte {
	words := make([]uint64, 8)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 24)
}

func TestAtomicAgreesWithArithmetic(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	memory := aligned()
	for range 20000 {
		size, op := sizes[rng.IntN(4)], Op(rng.IntN(int(Load)+1))
		mask := ^uint64(0) >> (64 - 8*size)
		at := 8 + size*rng.IntN(8/size)
		old, v, compare := rng.Uint64()&mask, rng.Uint64(), rng.Uint64()
		if rng.IntN(2) == 0 {
			compare = compare&^mask | old
		}
		for i := range memory {
			memory[i] = byte(rng.Uint32())
		}
		copy(memory[at:], encode(size, old))

		next := [...]uint64{Add: old + v, And: old & v, Or: old | v, Xor: old ^ v, Swap: v, CompareSwap: old, Load: old}[op]
		if op == CompareSwap && compare&mask == old {
			next = v
		}
		want := bytes.Clone(memory)
		copy(want[at:], encode(size, next))

		if got := Atomic(unsafe.Pointer(&memory[at]), size, op, v, compare); got != old || !bytes.Equal(memory, want) {
			t.Fatalf("op %d, size %d, v %#x, compare %#x: returned %#x, want %#x\nmemory %x\nwant   %x",
				op, size, v, compare, got, old, memory, want)
		}
	}
}

func TestAtomicLosesNoUpdate(t *testing.T) {
	const workers, rounds = 3, 20001
	for _, size := range sizes {
		memory := aligned()
		sum, flips := unsafe.Pointer(&memory[0]), unsafe.Pointer(&memory[size])
		var wg sync.WaitGroup
		for w := range workers {
			wg.Go(func() {
				for range rounds {
					Atomic(sum, size, Add, 1, 0)
					Atomic(flips, size, Xor, 1<<w, 0)
					for old := uint64(0); ; {
						seen := Atomic(sum, size, CompareSwap, old+2, old)
						if seen == old {
							break
						}
						old = seen
					}
				}
			})
		}
		wg.Wait()
		want := append(encode(size, 3*workers*rounds), encode(size, 1<<workers-1)...)
		if got := memory[:2*size]; !bytes.Equal(got, want) {
			t.Errorf("size %d: got %x, want %x", size, got, want)
		}
	}
}

// Under the race detector this fails if it sees Copy, or misses the token.
func TestRaceAnnotations(t *testing.T) {
	var flag uint64
	var plain int
	shared := make([]byte, 64)
	go func() {
		plain = 7
		RaceRelease()
		Copy(shared, bytes.Repeat([]byte{1}, 64))
		StoreFence()
		Atomic(unsafe.Pointer(&flag), 8, Swap, 1, 0)
	}()
	for Atomic(unsafe.Pointer(&flag), 8, Load, 0, 0) == 0 {
		Pause()
	}
	LoadFence()
	RaceAcquire()
	if plain != 7 || shared[63] != 1 {
		t.Fatalf("saw %d and %d, want 7 and 1", plain, shared[63])
	}
}

func TestHintsNeitherFaultNorAllocate(t *testing.T) {
	allocs := testing.AllocsPerRun(100, func() {
		Fence()
		PrefetchWrite(nil, 256)
		PrefetchRead(nil, 256)
	})
	if allocs != 0 {
		t.Fatalf("%v allocations", allocs)
	}
}

func TestStream(t *testing.T) {
	src := make([]byte, 5*CacheLine)
	for i := range src {
		src[i] = byte(i%255 + 1)
	}
	for n := range 4 * CacheLine {
		dst := make([]byte, 7*CacheLine)
		dst = dst[-uintptr(unsafe.Pointer(&dst[0]))%CacheLine:]
		Stream(dst[CacheLine:][:n], src[n%7:])
		if !bytes.Equal(dst[CacheLine:][:n], src[n%7:][:n]) || bytes.Count(dst, []byte{0}) != len(dst)-n {
			t.Fatalf("%d bytes were copied wrongly", n)
		}
	}
}
