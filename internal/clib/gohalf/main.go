//go:build cgo && linux

// Gohalf is built as libweft-go.so, the one Go runtime behind both C libraries.
package main

// #cgo CFLAGS: -I${SRCDIR}/../loader
import "C"

import (
	"github.com/weft-hpc/weft/internal/base/sockets"
	"github.com/weft-hpc/weft/internal/clib/gohalf/stack"
	_ "github.com/weft-hpc/weft/internal/clib/openshmem/bridge" // Each exports the functions of its bridge.h.
	_ "github.com/weft-hpc/weft/internal/clib/weft/bridge"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

func main() {}

func init() { progress.ForeignThreads = true }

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
func weft_go_grow_stack() { stack.Grow() }
