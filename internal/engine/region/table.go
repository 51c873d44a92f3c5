// Package region is a worker's exposed memory, which all its shards share. Its
// locks are leaves, and nothing slow runs under those that a shard may take.
// Methods need no loop's lock unless they say so.
package region

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A Table finds regions by key and by address.
type Table struct {
	group        *progress.Group
	atomicFabric func() (transport.Fabric, error)
	count        atomic.Int64 // len(byID), so that a worker without regions takes no lock
	gpus         sync.Map     // of gpu.Device, by index
	pinning      sync.RWMutex // shared while a region that is not yet listed may be pinned; no shard takes it

	mu                    sync.RWMutex
	byID                  map[uint64]*Region
	allocated, registered memory.Index[*Region]
	lastID                uint64
	closed                bool
}

// NewTable returns an empty table. Regions with DeviceAtomics get their device from atomicFabric.
func NewTable(g *progress.Group, atomicFabric func() (transport.Fabric, error)) *Table {
	return &Table{group: g, atomicFabric: atomicFabric, byID: make(map[uint64]*Region)}
}

// Len returns the number of regions that have not been freed.
func (t *Table) Len() int { return int(t.count.Load()) }

// Alloc returns a region of new memory.
func (t *Table) Alloc(size int, access Access) (*Region, error) {
	r, err := t.alloc(size, access)
	if err != nil {
		return nil, progress.Describe(fmt.Sprintf("allocate %d bytes", size), nil, err)
	}
	return r, nil
}

func (t *Table) alloc(size int, access Access) (*Region, error) {
	if size < 0 {
		return nil, errors.New("the size is negative")
	}
	// A device's atomics work on whole words.
	segment, err := memory.NewSegment(max(size, (size+7)&^7), access.onlyReads())
	if err != nil {
		return nil, err
	}
	r := &Region{table: t, Data: segment.Data[:size:size], Access: access, segment: segment}
	if err := t.add(r); err != nil {
		segment.Release()
		return nil, err
	}
	return r, nil
}

// Register returns a region of the caller's memory.
func (t *Table) Register(b []byte, access Access) (*Region, error) {
	r := &Region{table: t, Data: b[:len(b):len(b)], Access: access}
	var err error
	if access&DeviceAtomics != 0 && (memory.Address(b)|uint64(len(b)))%8 != 0 {
		err = errors.New("DeviceAtomics needs an address and a length that are multiples of 8")
	} else {
		err = t.add(r)
	}
	if err != nil {
		return nil, progress.Describe(fmt.Sprintf("register %d bytes", len(b)), nil, err)
	}
	return r, nil
}

func (t *Table) add(r *Region) error {
	if r.Access&^knownAccess != 0 {
		return fmt.Errorf("unknown access bits %#x", uint8(r.Access&^knownAccess))
	}
	if r.GPU != nil && r.Access&(Atomic|DeviceAtomics) != 0 {
		return errGPUAtomics
	}
	if r.Access&DeviceAtomics == 0 {
		return t.insert(r)
	}
	t.pinning.RLock()
	defer t.pinning.RUnlock()
	if t.isClosed() {
		return transport.ErrClosed
	}
	fabric, err := t.atomicFabric()
	if err == nil && len(r.Data) > 0 {
		_, err = r.Pin(fabric, WithRights)
	}
	if err != nil {
		return err
	}
	return t.insert(r)
}

func (t *Table) insert(r *Region) error {
	_, _ = rand.Read(r.secret[:]) // never fails
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return transport.ErrClosed
	}
	if r.parent != nil {
		// A parent is marked closed before its children are collected under this lock.
		if r.parent.closed.Load() {
			return errClosed
		}
		r.parent.adopt(r)
	}
	t.lastID++
	r.ID, t.byID[t.lastID] = t.lastID, r
	t.count.Add(1)
	t.group.Depend(1)
	t.index(r)
	return nil
}

func (t *Table) index(r *Region) {
	if len(r.Data) == 0 {
		return
	}
	if r.segment != nil {
		r.indexed = t.allocated.Add(r.Data, r)
	} else if parent, ok := t.allocated.Find(r.Data); ok {
		parent.adopt(r)
	} else {
		r.indexed = t.registered.Add(r.Data, r)
	}
}

func (r *Region) adopt(child *Region) {
	if r.children == nil {
		r.children = make(map[*Region]struct{})
	}
	child.parent, r.children[child] = r, struct{}{}
}

// unindex keeps r from being found by address, and returns its children.
func (t *Table) unindex(r *Region) []*Region {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case r.indexed == nil:
	case r.segment != nil:
		t.allocated.Remove(r.indexed)
	default:
		t.registered.Remove(r.indexed)
	}
	return slices.Collect(maps.Keys(r.children))
}

func (t *Table) remove(r *Region) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.parent != nil {
		delete(r.parent.children, r)
	}
	delete(t.byID, r.ID)
	t.count.Add(-1)
	t.group.Depend(-1)
}

// Holding returns a region that holds all of data, or nil.
func (t *Table) Holding(data []byte) *Region {
	if t.count.Load() == 0 || len(data) == 0 {
		return nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	r, ok := t.allocated.Find(data)
	if !ok {
		r, _ = t.registered.Find(data)
	}
	return r
}

// WithKey returns the region that key names and proves, or nil.
func (t *Table) WithKey(key wire.Key) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r := t.byID[key.Region]; r != nil && subtle.ConstantTimeCompare(key.Secret[:], r.secret[:]) == 1 {
		return r
	}
	return nil
}

// Close frees every region of a worker whose endpoints have gone.
func (t *Table) Close() {
	t.pinning.Lock()
	t.mu.Lock()
	t.closed = true
	all := slices.Collect(maps.Values(t.byID))
	t.mu.Unlock()
	t.pinning.Unlock()
	for _, r := range all {
		r.shut()
	}
}

func (t *Table) isClosed() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.closed
}
