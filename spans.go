package weft

import (
	"unsafe" // so that a list need not be copied to change its type

	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/mem/layout"
)

// A Span is Len bytes at offset Off of a region.
//
// A list may have up to 1,048,576 spans, in any order, and empty ones among them.
// One that is negative or reaches beyond the region gives [ErrAccess]. Spans may
// overlap, but what a transfer into them leaves in the shared bytes is unspecified.
type Span struct{ Off, Len int }

func innerSpans(spans []Span) []layout.Span {
	return unsafe.Slice((*layout.Span)(unsafe.SliceData(spans)), len(spans))
}

// Spans describes those parts of the region, in that order, as one buffer for any
// send, receive, put or get. It copies the list, and the buffer can be used many times.
// Once an Alloc region has closed, operations on its spans fail with [ErrClosed].
func (r *Region) Spans(spans ...Span) Buffer { return Buffer{r.r.Spans(innerSpans(spans))} }

// Lease exposes those parts under a key and rights of their own, and peers see
// them end to end as one region. Closing it revokes just that: once Close returns,
// no peer changes them through it, not even by a put that was cancelled or whose
// process is stopped. Its Bytes is nil, and it closes with its parent.
//
// It copies the list, and pins and maps nothing, so it is cheap enough to make for
// each request. It cannot have DeviceAtomics, and the word of an atomic must lie
// in one span.
func (r *Region) Lease(spans []Span, access Access) (*Region, error) {
	return publicRegion(r.r.Lease(innerSpans(spans), region.Access(access)))
}

// A Notice is an active message without data. The region's owner gets it once the
// whole transfer has taken effect, and never if any part failed.
type Notice struct {
	ID     uint16 // of the handler; see [Worker.Handle]
	Header []byte // at most 4 KiB
}

// StartPutSpans starts to copy src to those spans of the region. It is one request
// for the whole list, which ends once that has taken effect and the notice, unless
// then is nil, has been sent.
//
// The spans may be cut differently from the buffer; a different total is an error.
// Bounds and rights are checked before any byte moves. The list, like the buffer,
// is weft's until the request ends.
func (r *Remote) StartPutSpans(dst []Span, src Buffer, then *Notice) Request {
	return Request{r.r.StartSpans(true, innerSpans(dst), src.b, (*rma.Notice)(then))}
}

// StartGetSpans is [Remote.StartPutSpans] the other way: it fills dst from those
// spans. Its notice tells the owner that they have been read.
func (r *Remote) StartGetSpans(src []Span, dst Buffer, then *Notice) Request {
	return Request{r.r.StartSpans(false, innerSpans(src), dst.b, (*rma.Notice)(then))}
}
