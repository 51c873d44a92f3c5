//go:build cgo && linux

package bridge

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft"
)

// A handle has its table's kind in the top bits, then a generation, and then an index.
// A slot whose generations are used up retires, so no handle is given out twice.
const (
	kindShift = 60
	indexBits = 28
	indexMask = 1<<indexBits - 1
	nextLife  = 1 << indexBits
)

// An object is what every record of a table starts with.
type object struct {
	id     uint64
	worker *worker // whose closing drops it, or nil
}

// An entry lets a table reach the object of its records.
type entry[T any] struct {
	object
	value T
}

// A table gives out handles. Looking one up takes no lock.
type table[T any] struct {
	kind  uint64
	name  string
	slots atomic.Pointer[[]atomic.Pointer[entry[T]]] // is replaced, under mu, when it grows

	mu   sync.Mutex
	used int      // slots that have ever had a record
	free []uint64 // the next handles of those that are empty
}

var (
	workers   = table[*worker]{kind: 1, name: "worker"}
	listeners = table[*weft.Listener]{kind: 2, name: "listener"}
	endpoints = table[endpoint]{kind: 3, name: "endpoint"}
	messages  = table[message]{kind: 4, name: "message"}
	regions   = table[region]{kind: 5, name: "region"}
	remotes   = table[remote]{kind: 6, name: "remote"}
	requests  = table[request]{kind: 7, name: "request"}
	queues    = table[queue]{kind: 8, name: "queue"}
	memories  = table[func()]{kind: 9, name: "kept memory"}
)

// add gives e, whose value is ready, a handle. That is stale from the start if the worker has closed.
func (t *table[T]) add(w *worker, e *entry[T]) uint64 {
	t.mu.Lock()
	if last := len(t.free) - 1; last >= 0 {
		e.id, t.free = t.free[last], t.free[:last]
	} else {
		e.id = t.kind<<kindShift | nextLife | uint64(t.grow())
	}
	if e.worker = w; w == nil || !w.closed.Load() {
		(*t.slots.Load())[e.id&indexMask].Store(e)
	}
	t.mu.Unlock()
	return e.id
}

// grow returns the index of a new slot.
func (t *table[T]) grow() int {
	if old := t.all(); t.used == len(old) {
		slots := make([]atomic.Pointer[entry[T]], max(64, 2*len(old)))
		for i := range old {
			slots[i].Store(old[i].Load())
		}
		t.slots.Store(&slots)
	}
	t.used++
	return t.used - 1
}

func (t *table[T]) all() []atomic.Pointer[entry[T]] {
	if slots := t.slots.Load(); slots != nil {
		return *slots
	}
	return nil
}

// find returns nil for a handle that is stale or foreign.
func (t *table[T]) find(id uint64) *entry[T] {
	if slots := t.all(); id&indexMask < uint64(len(slots)) {
		if e := slots[id&indexMask].Load(); e != nil && e.id == id {
			return e
		}
	}
	return nil
}

// get is find with an error.
func (t *table[T]) get(id uint64) (*entry[T], error) {
	if e := t.find(id); e != nil {
		return e, nil
	}
	return nil, t.missing(id)
}

// getOf is get for an argument that must belong to w.
func (t *table[T]) getOf(w *worker, id uint64) (*entry[T], error) {
	e, err := t.get(id)
	if err == nil && e.worker != w {
		return nil, invalid("the %s belongs to another worker", t.name)
	}
	return e, err
}

func (t *table[T]) missing(id uint64) error {
	switch {
	case id>>kindShift != t.kind:
		return invalid("%#x is not the handle of any %s", id, t.name)
	case t.kind == requests.kind:
		return fmt.Errorf("weft: the request has ended, or its worker is %w", errClosed)
	}
	return fmt.Errorf("weft: the %s is %w", t.name, errClosed)
}

// take is get that also makes the handle stale. Of several threads, one succeeds.
func (t *table[T]) take(id uint64) (*entry[T], error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.get(id)
	if err == nil {
		t.remove(e)
	}
	return e, err
}

func (t *table[T]) drop(id uint64) { _, _ = t.take(id) } // It may be stale already.

func (t *table[T]) remove(e *entry[T]) {
	t.all()[e.id&indexMask].Store(nil)
	if next := e.id + nextLife; next>>kindShift == t.kind {
		t.free = append(t.free, next)
	}
}

// takeAll is take for each record of w that passes the test, which may be nil.
func (t *table[T]) takeAll(w *worker, test func(*T) bool) (taken []*entry[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slots := t.all()
	for i := range slots {
		if e := slots[i].Load(); e != nil && e.worker == w && (test == nil || test(&e.value)) {
			t.remove(e)
			taken = append(taken, e)
		}
	}
	return taken
}
