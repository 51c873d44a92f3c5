// Package fault touches memory that may fault, such as a mapping that is
// read-only or whose file has been truncated. The goroutine that polls works for
// every operation and every peer, so such memory must fail only its own.
//
// The Go heap never faults, and is told from the rest by its address alone.
package fault

import (
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"unsafe" // memory is classified by its address

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// Err is why an operation fails whose own buffer has faulted.
var Err = fmt.Errorf("the buffer faults, as a read-only mapping or a truncated file does: %w", syscall.EFAULT)

// The heap grows upwards from a random place, and the system maps files far
// from there. Whatever lies outside heapSpan is only treated with needless care.
const (
	earlyHeap = 64 << 20 // what the program may have allocated before this package starts
	heapSpan  = 1 << 36
	nowhere   = 1 << 63
)

var (
	heapStart = heapAround(uint64(uintptr(unsafe.Pointer(onHeap()))), nextMapping())
	page      = os.Getpagesize()
)

// onHeap is not inlined, which would put the object on the stack.
//
//go:noinline
func onHeap() *uint64 { return new(uint64) }

// heapAround returns where heapSpan starts, given the addresses of an object and of a mapping.
func heapAround(object, mapping uint64) uint64 {
	// Both places are random, so they may happen to be close.
	if max(mapping, object)-min(mapping, object) < 16*heapSpan {
		return nowhere
	}
	return object - earlyHeap
}

// ImmuneAt reports whether the memory at p is known not to fault.
func ImmuneAt(p unsafe.Pointer) bool { return (uint64(uintptr(p))-heapStart)/heapSpan == 0 }

// Immune is ImmuneAt for a slice.
func Immune(b []byte) bool { return ImmuneAt(unsafe.Pointer(unsafe.SliceData(b))) }

// Try calls touch, and reports whether that returned without a fault.
func Try(touch func()) (ok bool) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		if debug.SetPanicOnFault(before); ok {
			return
		}
		cause := recover()
		if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
			panic(cause)
		}
	}()
	touch()
	return true
}

// Store is [cpu.Copy] to memory that may fault, and reports whether it did not.
func Store(dst, src []byte) bool {
	if !Immune(dst) {
		return tryCopy(dst, src)
	}
	cpu.Copy(dst, src)
	return true
}

// Load is Store for a source that may fault.
func Load(dst, src []byte) bool {
	if !Immune(src) {
		return tryCopy(dst, src)
	}
	cpu.Copy(dst, src)
	return true
}

func tryCopy(dst, src []byte) bool { return Try(func() { cpu.Copy(dst, src) }) }

// Readable reports whether every page of b can be read just now. It is for
// memory that goes to the kernel or a device, where a fault would cost the link.
func Readable(b []byte) bool { return Immune(b) || probe(b, cpu.Load) }

// Writable is Readable for writing. It changes no byte.
func Writable(b []byte) bool { return Immune(b) || probe(b, cpu.Add) }

func probe(b []byte, op cpu.Op) bool {
	return len(b) == 0 || Try(func() {
		for i := 0; i < len(b); i += page {
			cpu.Atomic(unsafe.Pointer(&b[i]), 1, op, 0, 0)
		}
		cpu.Atomic(unsafe.Pointer(&b[len(b)-1]), 1, op, 0, 0)
	})
}
