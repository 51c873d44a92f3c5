package weft

import (
	"context"
	"fmt"
	"unsafe" // the engine stores a fetched value as bytes

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// An Op is what an atomic does to a word. Atomics work on aligned integers of 1,
// 2, 4 and 8 bytes, and need [RemoteAtomic].
type Op uint8

// The operations of [Fetch] and [Update]. Add wraps around, and Swap stores its operand.
const (
	Add Op = iota
	And
	Or
	Xor
	Swap
)

func unknownOp(op Op) error { return fmt.Errorf("weft: atomic: %d is not an Op", op) }

// Load reads the word at offset off atomically.
func Load[T Integer](ctx context.Context, r *Remote, off int) (T, error) {
	old, err := r.r.Fetch(ctx, off, sizeOf[T](), cpu.Load, 0, 0)
	return T(old), err
}

// Fetch applies op with operand v to the word at offset off, and returns what it held.
func Fetch[T Integer](ctx context.Context, r *Remote, off int, op Op, v T) (old T, err error) {
	if op > Swap {
		return 0, unknownOp(op)
	}
	word, err := r.r.Fetch(ctx, off, sizeOf[T](), cpu.Op(op), uint64(v), 0)
	return T(word), err
}

// Update is [Fetch] without a reply. [Endpoint.Flush] completes it.
func Update[T Integer](ctx context.Context, r *Remote, off int, op Op, v T) error {
	if op > Swap {
		return unknownOp(op)
	}
	return r.r.Update(ctx, off, sizeOf[T](), cpu.Op(op), uint64(v))
}

// CompareAndSwap stores v at offset off if the word there is want, and returns what it held.
func CompareAndSwap[T Integer](ctx context.Context, r *Remote, off int, want, v T) (old T, err error) {
	word, err := r.r.Fetch(ctx, off, sizeOf[T](), cpu.CompareSwap, uint64(v), uint64(want))
	return T(word), err
}

// StartFetch starts a [Fetch]. Unless old is nil, *old is weft's until the request ends.
func StartFetch[T Integer](r *Remote, off int, op Op, v T, old *T) Request {
	if op > Swap {
		return Request{progress.Failed(unknownOp(op))}
	}
	return Request{r.r.StartFetch(off, sizeOf[T](), cpu.Op(op), uint64(v), bytesAt(old))}
}

// StartCompareAndSwap starts a [CompareAndSwap]. Unless old is nil, *old is weft's until the request ends.
func StartCompareAndSwap[T Integer](r *Remote, off int, want, v T, old *T) Request {
	return Request{r.r.StartCompareSwap(off, sizeOf[T](), uint64(v), uint64(want), bytesAt(old))}
}

func bytesAt[T Integer](word *T) []byte {
	if word == nil {
		return nil
	}
	return bytesOf(unsafe.Slice(word, 1))
}
