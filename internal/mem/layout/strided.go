package layout

import "unsafe" // Strided has checked the extent, so the loops need no bounds checks.

// moveStrided is Cursor.move for a strided layout. All of flat lies inside b.
func (b Buffer) moveStrided(flat []byte, off int, pack bool) {
	at := 0 // from base to the next block
	if off > 0 {
		at = off / b.block * b.stride
		if skip := off % b.block; skip > 0 {
			flat = flat[exchange(flat, b.run(at+skip, b.block-skip), pack):]
			at += b.stride
		}
	}
	if n := len(flat) / b.block; n > 0 {
		dense, sparse := unsafe.Pointer(&flat[0]), unsafe.Add(b.base, at)
		if pack {
			copyBlocks(dense, sparse, b.block, b.stride, b.block, n)
		} else {
			copyBlocks(sparse, dense, b.stride, b.block, b.block, n)
		}
		flat, at = flat[n*b.block:], at+n*b.stride
	}
	if len(flat) > 0 {
		exchange(flat, b.run(at, len(flat)), pack)
	}
}

// word is what the compiler moves without a call, at any alignment.
type word interface {
	[1]byte | [2]byte | [4]byte | [8]byte | [16]byte
}

// copyBlocks copies n blocks, stepping through each side by its own distance.
func copyBlocks(dst, src unsafe.Pointer, dstStep, srcStep, block, n int) {
	switch {
	case block > 32:
		for i := range n {
			copy(unsafe.Slice((*byte)(unsafe.Add(dst, i*dstStep)), block),
				unsafe.Slice((*byte)(unsafe.Add(src, i*srcStep)), block))
		}
	case block >= 16:
		copyAs[[16]byte](dst, src, dstStep, srcStep, block-16, n)
	case block >= 8:
		copyAs[[8]byte](dst, src, dstStep, srcStep, block-8, n)
	case block >= 4:
		copyAs[[4]byte](dst, src, dstStep, srcStep, block-4, n)
	case block >= 2:
		copyAs[[2]byte](dst, src, dstStep, srcStep, block-2, n)
	default:
		copyAs[[1]byte](dst, src, dstStep, srcStep, 0, n)
	}
}

// copyAs copies n > 0 blocks of one W and extra bytes, which a second W that
// overlaps the first covers. No pointer ever steps past the last block: the
// garbage collector would take it for one to the next object.
func copyAs[W word](dst, src unsafe.Pointer, dstStep, srcStep, extra, n int) {
	if extra > 0 {
		for {
			copyEnds[W](dst, src, extra)
			if n--; n == 0 {
				return
			}
			dst, src = unsafe.Add(dst, dstStep), unsafe.Add(src, srcStep)
		}
	}
	for ; n > 4; n -= 4 {
		*(*W)(dst) = *(*W)(src)
		*(*W)(unsafe.Add(dst, dstStep)) = *(*W)(unsafe.Add(src, srcStep))
		*(*W)(unsafe.Add(dst, 2*dstStep)) = *(*W)(unsafe.Add(src, 2*srcStep))
		*(*W)(unsafe.Add(dst, 3*dstStep)) = *(*W)(unsafe.Add(src, 3*srcStep))
		dst, src = unsafe.Add(dst, 4*dstStep), unsafe.Add(src, 4*srcStep)
	}
	for i := range n {
		*(*W)(unsafe.Add(dst, i*dstStep)) = *(*W)(unsafe.Add(src, i*srcStep))
	}
}
