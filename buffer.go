package weft

import (
	"os"
	"unsafe" // numbers travel as their bytes

	"github.com/weft-hpc/weft/internal/mem/layout"
)

// A Buffer describes memory, or a part of a file. Sender and receiver may use different layouts; each
// sees one sequence of bytes. A layout that is not valid fails the operation it
// is given to. The zero Buffer is empty.
type Buffer struct{ b layout.Buffer }

// Integer is the types that atomics work on.
type Integer interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Number is the types that a [Buffer] can hold. They travel in the host's byte order.
type Number interface {
	Integer | ~int | ~uint | ~float32 | ~float64 | ~complex64 | ~complex128
}

func sizeOf[T Number]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

func bytesOf[T Number](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

// Bytes describes b.
func Bytes(b []byte) Buffer { return Buffer{layout.Bytes(b)} }

// Slice describes the bytes of s.
func Slice[T Number](s []T) Buffer { return Bytes(bytesOf(s)) }

// Vector describes the parts, one after another. The list must not change while
// an operation uses it.
func Vector(parts ...[]byte) Buffer { return Buffer{layout.Vector(parts)} }

// Strided describes count blocks of block elements, each stride elements after
// the one before: a matrix column or tile. Blocks must lie in s and not overlap.
func Strided[T Number](s []T, block, stride, count int) Buffer {
	return Buffer{layout.Strided(bytesOf(s), sizeOf[T](), block, stride, count)}
}

// File describes n bytes of f from off, as the source or the destination of any
// operation. The file's position is neither used nor moved. A source that is too
// short, a full disk or any other I/O error fails that operation alone.
//
// Other operations never wait for the disk. The file must stay open, and a source
// unchanged, until the request ends. A destination is written as by [os.File.WriteAt],
// and is not synced.
func File(f *os.File, off int64, n int) Buffer { return Buffer{layout.File(f, off, n)} }
