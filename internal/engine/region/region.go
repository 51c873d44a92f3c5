package region

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Access says what peers may do to a region. The values are package weft's, and the wire's.
type Access uint8

// The rights of a region.
const (
	Read Access = 1 << iota
	Write
	Atomic
	DeviceAtomics

	knownAccess = Read | Write | Atomic | DeviceAtomics
)

// ConfirmTimeout is how long Close waits for peers' devices to stop.
const ConfirmTimeout = time.Second

// A Region is memory that peers may reach. Its exported fields do not change.
type Region struct {
	ID     uint64
	Data   []byte
	Access Access
	Leased *layout.Selection // the bytes of a lease or of a region on a GPU, which have no Data

	table   *Table
	secret  [16]byte
	segment *memory.Segment // of an Alloc

	parent   *Region                // the Alloc that a Register lies in, or what a lease was made of
	children map[*Region]struct{}   // guarded by table.mu
	indexed  *memory.Entry[*Region] // nil if it is not found by address

	closed         atomic.Bool // stored under mu
	closedByCaller atomic.Bool
	shutOnce       sync.Once

	mu    sync.Mutex
	holds list.List[*Hold] // those that Close ends
	users int              // all holds
	freed bool

	pins
	onGPU
}

// Kind says what sort of memory a region is, which may be nil.
func (r *Region) Kind() choose.Memory {
	switch {
	case r == nil:
		return choose.Heap
	case r.GPU != nil:
		return choose.GPU
	case r.mappable() && r.Access&Read != 0:
		return choose.Shared
	}
	return choose.Registered
}

// allocation returns the Alloc region whose memory r lies in, or nil.
func (r *Region) allocation() *Region {
	for r != nil && r.segment == nil {
		r = r.parent
	}
	return r
}

// Fragile reports whether a put can fail although the region is open and the put lies within it.
func (r *Region) Fragile() bool {
	data, _ := r.Memory()
	return r.GPU != nil || r.allocation() == nil && !fault.Immune(data)
}

// Key returns what a peer needs to open the region.
func (r *Region) Key() []byte { return wire.Key{Region: r.ID, Secret: r.secret}.Append(nil) }

// Wait serves the transports, and runs handlers, until ok is true.
func (r *Region) Wait(ctx context.Context, ok func() bool) error {
	var err error
	switch {
	case ok == nil:
		err = errors.New("the condition is nil")
	case r.table.group.Until(ctx, ok, &r.closed):
		return nil
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = transport.ErrClosed
	}
	return progress.Describe("wait for region", nil, err)
}

// Close revokes the region. It waits only for peers whose devices may be using it.
// One that comes second waits as long as the first.
func (r *Region) Close() error {
	late := r.closedByCaller.Swap(true) || r.table.isClosed()
	r.shut()
	if late {
		return progress.Describe("close region", nil, transport.ErrClosed)
	}
	return nil
}

// shut returns once no peer can reach the region or its children, whoever began to close it.
func (r *Region) shut() {
	r.shutOnce.Do(func() {
		r.mu.Lock()
		r.closed.Store(true)
		r.mu.Unlock()
		r.table.group.WakeWatchers()
		for _, child := range r.table.unindex(r) {
			child.shut()
		}
		if confirmations := r.endHolds(); len(confirmations) > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), ConfirmTimeout)
			defer cancel()
			for _, await := range confirmations {
				await(ctx)
			}
		}
		r.free()
	})
}

func (r *Region) free() {
	defer r.table.remove(r) // Until then a closing worker waits, with its devices open.
	r.mu.Lock()
	r.freed = true
	unused := r.users == 0
	r.mu.Unlock()
	if unused {
		r.unpin()
	}
	if r.segment != nil {
		r.segment.Release()
	}
	if r.GPU != nil {
		r.freeGPU()
	}
}
