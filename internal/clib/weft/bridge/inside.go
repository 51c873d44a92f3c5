//go:build cgo && linux

// Package bridge is the Go side of libweft.so: package weft behind the functions of
// bridge.h. It holds handles and converts arguments, and has no rules of its own.
package bridge

// #cgo CFLAGS: -I${SRCDIR}/../include
import "C"

import (
	"time"
	"unsafe" // to reach what package weft's types wrap, which it does not export

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/clib/weft/hook"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

var (
	newWorker        = hook.NewWorker.(func(weft.Config, config.Typed) (*weft.Worker, error))
	startClaim       = hook.StartClaim.(func(*weft.Worker, weft.Match, *weft.Message) weft.Request)
	startCall        = hook.StartCall.(func(*weft.Endpoint, time.Time, uint16, []byte, weft.Buffer, weft.Buffer, weft.Flag) weft.Request)
	startCallMessage = hook.StartCallMessage.(func(*weft.Endpoint, time.Time, uint16, []byte, weft.Buffer, *weft.Message) weft.Request)
	answerHeader     = hook.AnswerHeader.(func(*weft.Message) []byte)
	isCall           = hook.IsCall.(func(*weft.Message) bool)
)

// Each of these types has one field.
var (
	_ [unsafe.Sizeof(progress.Request{})]byte = [unsafe.Sizeof(weft.Request{})]byte{}
	_ [unsafe.Sizeof(uintptr(0))]byte         = [unsafe.Sizeof(weft.Queue{})]byte{}
)

func innerRequest(r *weft.Request) *progress.Request { return (*progress.Request)(unsafe.Pointer(r)) }

func innerQueue(q *weft.Queue) *progress.Queue { return *(**progress.Queue)(unsafe.Pointer(q)) }

func publicStatus(st progress.Status) weft.Status {
	public := weft.Status{Tag: weft.Tag(st.Tag), Len: st.Len}
	if st.From != nil {
		public.From = st.From.Public.(*weft.Endpoint)
	}
	return public
}
