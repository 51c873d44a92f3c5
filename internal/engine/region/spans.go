package region

// Parts of a region: as a buffer, and as a region of their own.

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

var errClosed = fmt.Errorf("the region is %w", transport.ErrClosed)

// Len returns the size that peers see.
func (r *Region) Len() int {
	if r.Leased != nil {
		return r.Leased.Len()
	}
	return len(r.Data)
}

// Memory returns the memory that the region's bytes lie in and, for a lease, the
// list that says where.
func (r *Region) Memory() ([]byte, *layout.List) {
	if r.Leased != nil {
		return r.Leased.Memory, &r.Leased.List
	}
	return r.Data, nil
}

// Whole returns the addresses of a region, which on a GPU must not be touched. A lease has none.
func (r *Region) Whole() []byte {
	if r.GPU != nil && r.parent == nil {
		return r.GPU.Names
	}
	return r.Data
}

// Under makes the offsets of s those of the region.
func (r *Region) Under(s *layout.Selection) {
	if s.Memory, s.Outer = r.Memory(); r.GPU != nil {
		if s.GPU = r.Leased.GPU; r.parent == nil {
			s.Outer = nil
		}
	}
}

// Buffer describes the bytes that peers see.
func (r *Region) Buffer() layout.Buffer {
	if r.Leased != nil {
		return r.Leased.Buffer()
	}
	return layout.Bytes(r.Data)
}

func (r *Region) pick(spans []layout.Span) (*layout.Selection, error) {
	if r.closed.Load() {
		return nil, errClosed
	}
	s := new(layout.Selection)
	r.Under(s)
	err := s.Set(spans, r.Len())
	if outer := s.Outer; err == nil && outer != nil {
		s.Outer, err = nil, s.Through(outer)
	}
	return s, err
}

// Spans describes those parts of the region as one buffer.
func (r *Region) Spans(spans []layout.Span) layout.Buffer {
	s, err := r.pick(spans)
	if err != nil {
		return layout.Refused(fmt.Errorf("invalid spans: %w", err))
	}
	if owner := r.allocation(); owner != nil {
		s.Freed = &owner.closed
	}
	return s.Buffer()
}

// Lease returns a region of those parts, which closes with r.
func (r *Region) Lease(spans []layout.Span, access Access) (*Region, error) {
	s, err := r.pick(spans)
	lease := &Region{table: r.table, Leased: s, Access: access, parent: r}
	switch lease.GPU = r.GPU; {
	case err != nil:
	case access&DeviceAtomics != 0:
		err = errors.New("a lease cannot have DeviceAtomics")
	case access&Atomic != 0 && r.Access&DeviceAtomics != 0:
		err = errors.New("the atomics of a lease would not be atomic with the DeviceAtomics of its region")
	default:
		err = r.table.add(lease)
	}
	if err != nil {
		return nil, progress.Describe(fmt.Sprintf("lease %d spans", len(spans)), nil, err)
	}
	return lease, nil
}
