//go:build rdma && cgo && linux && !go1.27

package verbs

// #include "shim.h"
import "C"

import "unsafe" // for the runtime's own way into C

// A cgo call counts as a system call. The scheduler takes the processor from a
// poller that it finds in one, and then looks again every 20 µs, each time at the
// price of a timer and two context switches. Posting and polling never block or
// call back, so they go the way of the runtime's own short calls, which only change
// stacks. That is no public interface: a release of Go that has not been tried
// gets call_cgo.go.
//
//go:linkname asmcgocall runtime.asmcgocall
//go:noescape
func asmcgocall(fn, arg unsafe.Pointer) int32

func postRequests(d *C.struct_weft_device) C.int {
	return C.int(asmcgocall(C.weft_post_requests, unsafe.Pointer(d)))
}

func pollCompletions(d *C.struct_weft_device) C.int {
	return C.int(asmcgocall(C.weft_poll, unsafe.Pointer(d)))
}
