package shm

import (
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

const (
	// streamFrom is the shortest payload for which streaming stores can pay.
	streamFrom = 1 << 10
	// A trial times a payload with each kind of store. The bytes between two trials double from
	// the one number to the other while nothing changes. They start low, since a sender that
	// tries the ring for a few messages must see it at its best.
	minBetween, maxBetween = 128 << 10, 4 << 20
)

// A filler copies long payloads into the ring. Stores that stay in the cache are
// fastest, unless the cores share none and the processor fetches each line before it
// overwrites it. Then streaming stores, which go to memory, are twice as fast. Threads
// move and virtual machines hide their layout, so on such a processor the filler keeps trying both.
type filler struct {
	since     int // bytes since the last trial
	between   int
	streaming bool
	doubt     bool    // the other kind won the last trial
	current   float64 // nanoseconds for each byte, in this trial
	length    int     // of the payload that gave current; zero between trials
}

// fill copies src to dst, which starts on a cache line.
func (f *filler) fill(dst, src []byte) {
	f.since += len(src)
	switch n := len(src); {
	case cpu.StreamMayPay && f.since > max(f.between, minBetween):
		f.current, f.length, f.since = timeCopy(f.streaming, dst, src), n, 0
	case n < 2*f.length && f.length < 2*n: // only like lengths compare
		f.length = 0
		f.judge(timeCopy(!f.streaming, dst, src))
	default:
		copyWith(f.streaming, dst, src)
	}
}

// judge changes over after two wins in a row, since an interrupt can spoil one trial.
func (f *filler) judge(other float64) {
	switch {
	case other >= f.current:
		f.doubt, f.between = false, min(max(2*f.between, minBetween), maxBetween)
	case f.doubt:
		f.streaming, f.doubt = !f.streaming, false
	default:
		f.doubt, f.between = true, 0
	}
}

func copyWith(streaming bool, dst, src []byte) {
	if streaming {
		cpu.Stream(dst, src)
	} else {
		cpu.CopyShared(dst, src)
	}
}

func timeCopy(streaming bool, dst, src []byte) (nanosPerByte float64) {
	start := time.Now()
	copyWith(streaming, dst, src)
	cpu.Fence() // ordinary stores are not done until they leave the store buffer
	nanosPerByte = float64(time.Since(start)) / float64(len(src))
	if streaming {
		nanosPerByte *= 1.5 // the consumer pays too, by reading from memory
	}
	return nanosPerByte
}
