package check

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// A wrong is an error for bytes or an order that differ from what was promised.
type wrong string

func (w wrong) Error() string { return string(w) }

func pattern(seed uint64, size int) []byte {
	b, source := make([]byte, 0, size+8), rand.NewPCG(seed, 0)
	for len(b) < size {
		b = binary.LittleEndian.AppendUint64(b, source.Uint64())
	}
	return b[:size]
}

// compare says how got differs from want, if it does.
func compare(what string, got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	if len(got) != len(want) {
		return wrong(fmt.Sprintf("%s: %d bytes instead of %d", what, len(got), len(want)))
	}
	first, count := 0, 0
	for i := len(got) - 1; i >= 0; i-- {
		if got[i] != want[i] {
			first, count = i, count+1
		}
	}
	return wrong(fmt.Sprintf("%s of %d bytes: %d are wrong, the first at offset %d", what, len(want), count, first))
}

// snapshot copies memory that the peer may be writing. That is what the check is
// there to find, so the race detector is not to stop it.
//
//go:norace
func snapshot(dst, shared []byte) []byte {
	for i := range dst {
		dst[i] = shared[i]
	}
	return dst
}
