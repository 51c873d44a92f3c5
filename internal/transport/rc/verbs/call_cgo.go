//go:build rdma && cgo && linux && go1.27

package verbs

/*
#cgo nocallback weft_post_requests
#cgo nocallback weft_poll
#include "shim.h"
*/
import "C"

func postRequests(d *C.struct_weft_device) C.int    { return C.weft_post_requests(d) }
func pollCompletions(d *C.struct_weft_device) C.int { return C.weft_poll(d) }
