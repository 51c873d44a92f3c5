package testbed

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

const (
	period = 65521 // a prime, so that no shift by a power of two goes unnoticed
	poison = 0xEE
)

// table holds two periods of noise. It has neither poison nor zero in it, so
// that every byte that a transfer writes shows.
var table = func() []byte {
	noise := make([]byte, period)
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range noise {
		noise[i] = byte(1 + rng.IntN(poison-1))
	}
	return bytes.Repeat(noise, 2)
}()

var poisonBlock = bytes.Repeat([]byte{poison}, period)

func patternBlock(seed int) []byte { return table[uint(seed)*257%period:][:period] }

// Pattern returns bytes that depend on the seed and on their position.
func Pattern(size, seed int) []byte { return Fill(make([]byte, size), seed) }

// Fill overwrites b with a Pattern and returns it.
func Fill(b []byte, seed int) []byte { return repeat(b, patternBlock(seed)) }

// Poisoned returns bytes of a value that no Pattern has.
func Poisoned(size int) []byte { return Poison(make([]byte, size)) }

// Poison overwrites b as Poisoned does and returns it.
func Poison(b []byte) []byte { return repeat(b, poisonBlock) }

// CheckPattern fails the test unless b is the seed's Pattern.
func CheckPattern(t T, b []byte, seed int) {
	if i := mismatch(b, patternBlock(seed)); i >= 0 {
		t.Helper()
		t.Fatalf("byte %d of %d is %#x, not that of pattern %d", i, len(b), b[i], seed)
	}
}

// CheckPoison fails the test if b has changed since it was poisoned.
func CheckPoison(t T, b []byte) {
	if i := mismatch(b, poisonBlock); i >= 0 {
		t.Helper()
		t.Fatalf("byte %d of %d was overwritten with %#x", i, len(b), b[i])
	}
}

func repeat(b, block []byte) []byte {
	for off := 0; off < len(b); off += period {
		copy(b[off:], block)
	}
	return b
}

// mismatch returns where b first differs from repeats of block, or -1.
func mismatch(b, block []byte) int {
	for off := 0; off < len(b); off += period {
		part := b[off:min(off+period, len(b))]
		if bytes.Equal(part, block[:len(part)]) {
			continue
		}
		for i := range part {
			if part[i] != block[i] {
				return off + i
			}
		}
		return off // It is changing as we look.
	}
	return -1
}

// Rand returns a generator that gives the same numbers for the same stream, in
// every process and, unless WEFTTEST_SEED changes, on every run.
func Rand(stream int) *rand.Rand {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("WEFTTEST_SEED"), "1"), 10, 64)
	if err != nil {
		panic("WEFTTEST_SEED: " + err.Error())
	}
	return rand.New(rand.NewPCG(seed, uint64(stream)))
}

// Spread draws a number from 0 to limit, with every order of magnitude about as likely.
func Spread[N int | time.Duration](rng *rand.Rand, limit N) N {
	bits := 0
	for limit>>bits > 1 {
		bits++
	}
	return N(rng.Int64N(int64(limit>>rng.IntN(bits+1)) + 1))
}

// Pause waits for d, which may be shorter than a sleep can be.
func Pause(d time.Duration) {
	if d >= time.Millisecond {
		time.Sleep(d)
		return
	}
	for start := time.Now(); time.Since(start) < d; { //nolint:revive // The condition is the work.
	}
}
