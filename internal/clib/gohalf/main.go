//go:build cgo && linux && gohalf

// Gohalf is built as libweft-go.so, the one Go runtime behind both C libraries.
package main

// #cgo CFLAGS: -I${SRCDIR}/../loader
import "C"

import (
	"runtime"

	"github.com/weft-hpc/weft/internal/base/sockets"
	_ "github.com/weft-hpc/weft/internal/clib/openshmem/bridge" // exports the functions of its bridge.h
)

func main() {}

// digest is set by the build.
var digest string

//export weft_go_fits
func weft_go_fits(theirs *C.char) bool { return C.GoString(theirs) == digest }

// process.c has the same number.
var _ = [1]int{}[sockets.Signal-61]

// weft_go_grow_stack grows the stack on which Go runs this thread's calls, since a
// handler that was installed without SA_ONSTACK runs there too. The build keeps
// the garbage collector from shrinking it. Its pages stay untouched.
//
//export weft_go_grow_stack
func weft_go_grow_stack() { reserveStack(false) }

//go:noinline
func reserveStack(touch bool) {
	if touch {
		var frame [6 << 20]byte
		runtime.KeepAlive(&frame)
	}
}
