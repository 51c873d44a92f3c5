//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"unsafe" // everything that C passes is a pointer and a length

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// errClosed ends the sentence about a stale handle.
var errClosed = errors.New("closed")

type invalidError string

func (e invalidError) Error() string { return string(e) }

// invalid takes what fmt.Sprintf does.
func invalid(format string, args ...any) error {
	return invalidError("weft: " + fmt.Sprintf(format, args...))
}

// codes are tried in order, so a cause comes before what follows from it.
var codes = []struct {
	err  error
	code C.int
}{
	{context.DeadlineExceeded, C.WEFT_E_TIMEOUT},
	{context.Canceled, C.WEFT_E_CANCELED},
	{weft.ErrAuth, C.WEFT_E_AUTH},
	{weft.ErrVersion, C.WEFT_E_VERSION},
	{weft.ErrTruncated, C.WEFT_E_TRUNCATED},
	{weft.ErrAccess, C.WEFT_E_ACCESS},
	{weft.ErrPeerLost, C.WEFT_E_PEER_LOST},
	{weft.ErrClosed, C.WEFT_E_CLOSED},
	{errClosed, C.WEFT_E_CLOSED},
	{io.EOF, C.WEFT_E_EOF},
	{weft.ErrNotRun, C.WEFT_E_NOT_RUN},
	{weft.ErrCanceled, C.WEFT_E_WITHDRAWN},
	{errors.ErrUnsupported, C.WEFT_E_UNSUPPORTED},
}

// classify returns the code of an error, and its errno if that is WEFT_E_SYSTEM.
func classify(err error) (code, errno C.int) {
	if _, ok := errors.AsType[invalidError](err); ok {
		return C.WEFT_E_INVALID, 0
	}
	for _, c := range codes {
		if errors.Is(err, c.err) {
			return c.code, 0
		}
	}
	if _, ok := errors.AsType[*weft.CallError](err); ok {
		return C.WEFT_E_CALL, 0
	}
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		return C.WEFT_E_SYSTEM, C.int(number)
	}
	return C.WEFT_E_FAILED, 0
}

func explain(err error) string {
	if progress.IsEOF(err) {
		return "weft: the peer has closed the endpoint"
	}
	if failed, ok := errors.AsType[*weft.CallError](err); ok {
		return failed.Text
	}
	return err.Error()
}

// report returns the code of err, which may be nil, and leaves its text with the calling thread.
func report(f *C.struct_failure, err error) (code C.int) {
	if err == nil {
		return C.WEFT_OK
	}
	code, f.system_error = classify(err)
	room := unsafe.Slice((*byte)(unsafe.Pointer(&f.text)), len(f.text))
	room[copy(room[:len(room)-1], explain(err))] = 0
	return code
}

// wipe zeroes a variable of C's. Assigning to it would show the garbage collector
// whatever its pointers held before.
func wipe[T any](p *T) { clear(unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p))) }

// sliceAt checks the address at p and a count. It does not load the address of an
// empty slice, which may be one that Go would take for corruption.
func sliceAt[T any](p *unsafe.Pointer, n C.size_t, what string) ([]T, error) {
	const addressSpace = 1 << 56
	var element T
	switch address := *(*uintptr)(unsafe.Pointer(p)); {
	case n == 0:
		return nil, nil
	case address < 4096:
		return nil, invalid("the %s is NULL, though its length is %d", what, n)
	case uint64(n) > addressSpace/uint64(unsafe.Sizeof(element)) || address+uintptr(n)*unsafe.Sizeof(element) < address:
		return nil, invalid("the length of the %s is %d, which no memory has", what, n)
	}
	return unsafe.Slice((*T)(*p), n), nil
}

// A weft_span has the layout of a weft.Span.
var _ [unsafe.Sizeof(weft.Span{})]byte = [C.sizeof_weft_span]byte{}

func (w *worker) buffer(b *C.weft_buffer) (weft.Buffer, error) {
	if b.region.id == 0 {
		data, err := sliceAt[byte](&b.data, b.len, "buffer")
		return weft.Bytes(data), err
	}
	r, err := regions.getOf(w, uint64(b.region.id))
	if err != nil {
		return weft.Buffer{}, err
	}
	spans, err := sliceAt[weft.Span](&b.data, b.len, "list of spans")
	return r.value.Spans(spans...), err
}
