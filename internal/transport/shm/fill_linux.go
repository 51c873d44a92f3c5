package shm

import (
	"time"

	"github.com/weft-hpc/weft/internal/cpu"
)

const (
	// streamFrom is the shortest payload for which streaming stores can pay.
	streamFrom = 8 << 10
	// Of this many such payloads, one is timed with each kind of store.
	trialEvery = 64
)

// A filler copies long payloads into the ring. Where the two cores share a
// cache, ordinary stores are fastest. Where they do not, each such store must
// first fetch its line from the consumer, and streaming stores, which go to
// memory, are twice as fast. Threads move and virtual machines hide their
// layout, so the filler keeps trying both.
type filler struct {
	count     uint32
	streaming bool
	doubt     bool    // the other kind won the last trial
	current   float64 // nanoseconds for each byte, in this trial
}

// fill copies src to dst, which starts on a cache line.
func (f *filler) fill(dst, src []byte) {
	f.count++
	switch turn := f.count % trialEvery; {
	case !cpu.CanStream || turn < trialEvery-2:
		copyWith(f.streaming, dst, src)
	case turn == trialEvery-2:
		f.current = timeCopy(f.streaming, dst, src)
	default:
		f.judge(timeCopy(!f.streaming, dst, src))
	}
}

// judge changes over after two wins in a row, since an interrupt can spoil one trial.
func (f *filler) judge(other float64) {
	switch {
	case other >= f.current:
		f.doubt = false
	case f.doubt:
		f.streaming, f.doubt = !f.streaming, false
	default:
		f.doubt = true
	}
}

func copyWith(streaming bool, dst, src []byte) {
	if streaming {
		cpu.Stream(dst, src)
	} else {
		copy(dst, src)
	}
}

func timeCopy(streaming bool, dst, src []byte) (nanosPerByte float64) {
	start := time.Now()
	copyWith(streaming, dst, src)
	nanosPerByte = float64(time.Since(start)) / float64(len(src))
	if streaming {
		nanosPerByte *= 1.3 // the consumer pays too, by reading from memory
	}
	return nanosPerByte
}
