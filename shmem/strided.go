package shmem

import (
	"fmt"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// PutStrided copies n elements as [Array.Put] does: src[k*srcStride] goes to index
// i+k*stride of a rank's copy. Both strides are at least 1.
func (a Array[T]) PutStrided(rank, i, stride int, src []T, srcStride, n int) error {
	w, span, err := a.a.stridedWindow(rank, i, stride, len(src), srcStride, n)
	switch {
	case err != nil || n == 0:
	case w.base != nil:
		cpu.RaceRelease()
		copyStrided(a.through(w, i, span), stride, src, srcStride, n)
		err = a.a.changed(w, rank)
	case stride == 1:
		packed := make([]T, n)
		copyStrided(packed, 1, src, srcStride, n)
		err = a.a.put(a.c, w, rank, i, bytesOf(packed), false)
	default:
		for k := 0; k < n && err == nil; k++ {
			err = a.a.put(a.c, w, rank, i+k*stride, bytesOf(src[k*srcStride:][:1]), k < n-1)
		}
	}
	return a.a.unanswered(a.c, "PutStrided", err)
}

// GetStrided copies n elements as [Array.Get] does: index i+k*stride of a rank's
// copy goes to dst[k*dstStride]. Both strides are at least 1.
func (a Array[T]) GetStrided(rank, i, stride int, dst []T, dstStride, n int) error {
	// Up to this step in bytes, reading the gaps too is cheaper than a request for each element.
	const dense = 256
	w, span, err := a.a.stridedWindow(rank, i, stride, len(dst), dstStride, n)
	switch {
	case err != nil || n == 0:
	case w.base != nil:
		copyStrided(dst, dstStride, a.through(w, i, span), stride, n)
		cpu.RaceAcquire()
		err = a.a.read(w, rank)
	case stride <= dense/max(a.a.size, 1):
		err = a.a.blame(rank, a.getWithGaps(w, i, stride, dst, dstStride, n))
	default:
		err = a.a.blame(rank, a.getEach(w, i, stride, dst, dstStride, n))
	}
	return named("GetStrided", err)
}

// stridedBatch is how many elements of a strided get are in flight.
const stridedBatch = 1024

func (a Array[T]) getWithGaps(w *window, i, stride int, dst []T, dstStride, n int) error {
	buf := make([]T, min(n, stridedBatch)*stride)
	for k := 0; k < n; k += stridedBatch {
		count := min(n-k, stridedBatch)
		if err := a.a.get(w, i+k*stride, bytesOf(buf[:(count-1)*stride+1])); err != nil {
			return err
		}
		copyStrided(dst[k*dstStride:], dstStride, buf, stride, count)
	}
	return nil
}

func (a Array[T]) getEach(w *window, i, stride int, dst []T, dstStride, n int) error {
	reqs := make([]weft.Request, 0, min(n, stridedBatch))
	for k := range n {
		reqs = append(reqs, w.remote.StartGet(a.a.offset(i+k*stride), weft.Bytes(bytesOf(dst[k*dstStride:][:1])), weft.More))
		if len(reqs) == cap(reqs) || k == n-1 {
			a.a.pe.linger(reqs[len(reqs)-1].Ready)
			if err := weft.WaitAll(a.a.pe.ctx, reqs...); err != nil {
				return err
			}
			reqs = reqs[:0]
		}
	}
	return nil
}

func copyStrided[T any](dst []T, dstStride int, src []T, srcStride, n int) {
	for k := range n {
		dst[k*dstStride] = src[k*srcStride]
	}
}

// stridedWindow checks both sides of a strided transfer. It also returns how many
// of the array's elements lie from its first to its last.
func (a *array) stridedWindow(rank, i, stride, localLen, localStride, n int) (w *window, span int, err error) {
	// Dividing cannot overflow, as multiplying could.
	fits := func(room, stride int) bool { return room > 0 && n-1 <= (room-1)/stride }
	switch w, err = a.window(rank, i, 0); {
	case err != nil:
	case stride < 1 || localStride < 1:
		err = fmt.Errorf("strides must be at least 1, not %d and %d", stride, localStride)
	case n < 0:
		err = fmt.Errorf("cannot copy %d elements", n)
	case n == 0:
	case !fits(a.n-i, stride):
		err = errorOf(weft.ErrAccess, "%d elements, %d apart from index %d, are out of range for an array of %d", n, stride, i, a.n)
	case !fits(localLen, localStride):
		err = errorOf(weft.ErrAccess, "%d elements, %d apart, are out of range for a slice of %d", n, localStride, localLen)
	default:
		span = (n-1)*stride + 1
	}
	return w, span, err
}
