// Package ids finds records by the numbers that frames name them by. Its tables
// give their memory back after a burst.
package ids

// An empty table that has held more than keepBusy is let go at once, and one that
// has held more than keep by Trim. In between, a steady load allocates nothing.
const (
	keep     = 64
	keepBusy = 1024
)

const (
	slotBits = 24
	// Serial numbers leave the top bit of an id free, as the wire asks.
	serialMask = 1<<(63-slotBits) - 1
)

// Slot returns the part of an id that is reused. It is less than the most
// values that the id's table has held at once.
func Slot(id uint64) int { return int(id & (1<<slotBits - 1)) }

// A Table makes up the ids of its values. An id is a slot and a serial number,
// so one that has been removed finds nothing, and none is zero. It holds up to
// 16 million values. The zero value is empty.
type Table[T any] struct {
	slots  []slot[T]
	free   []int32
	serial uint64
}

type slot[T any] struct {
	id    uint64
	value T
}

// Len returns the number of values.
func (t *Table[T]) Len() int { return len(t.slots) - len(t.free) }

// Next returns the id that the next Add will return.
func (t *Table[T]) Next() uint64 {
	i := len(t.slots)
	if last := len(t.free) - 1; last >= 0 {
		i = int(t.free[last])
	}
	return (t.serial%serialMask+1)<<slotBits | uint64(i)
}

// Add returns a new id for v.
func (t *Table[T]) Add(v T) uint64 {
	id := t.Next()
	t.serial++
	if last := len(t.free) - 1; last >= 0 {
		t.slots[Slot(id)], t.free = slot[T]{id, v}, t.free[:last]
	} else {
		t.slots = append(t.slots, slot[T]{id, v})
	}
	return id
}

func (t *Table[T]) has(id uint64) bool {
	return id != 0 && Slot(id) < len(t.slots) && t.slots[Slot(id)].id == id
}

// Get returns the value of id, or the zero value.
func (t *Table[T]) Get(id uint64) (v T) {
	if t.has(id) {
		v = t.slots[Slot(id)].value
	}
	return v
}

// Replace gives an id that is in the table another value.
func (t *Table[T]) Replace(id uint64, v T) { t.slots[Slot(id)].value = v }

// Remove forgets id, if it is in the table.
func (t *Table[T]) Remove(id uint64) {
	if !t.has(id) {
		return
	}
	t.slots[Slot(id)] = slot[T]{}
	t.free = append(t.free, int32(Slot(id)))
	if len(t.slots) > keepBusy {
		t.Trim()
	}
}

// Trim gives back the memory of a table that is empty after a burst.
func (t *Table[T]) Trim() {
	if len(t.slots) > keep && t.Len() == 0 {
		t.Clear()
	}
}

// Clear forgets every id.
func (t *Table[T]) Clear() { t.slots, t.free = nil, nil }

// A Map holds values under ids that the peer has made up. The zero value is empty.
type Map[T any] struct {
	m    map[uint64]T
	most int
}

// Len returns the number of values.
func (m *Map[T]) Len() int { return len(m.m) }

// Get returns the value of id, or the zero value.
func (m *Map[T]) Get(id uint64) T { return m.m[id] }

// Set gives id a value.
func (m *Map[T]) Set(id uint64, v T) {
	if m.m == nil {
		m.m = make(map[uint64]T)
	}
	m.m[id] = v
	m.most = max(m.most, len(m.m))
}

// Remove forgets id.
func (m *Map[T]) Remove(id uint64) {
	if delete(m.m, id); m.most > keepBusy {
		m.Trim()
	}
}

// Trim gives back the memory of a map that is empty after a burst.
func (m *Map[T]) Trim() {
	if m.most > keep && len(m.m) == 0 {
		*m = Map[T]{}
	}
}

// All yields the values in any order. The loop may remove any of them.
func (m *Map[T]) All(yield func(T) bool) {
	for _, v := range m.m {
		if !yield(v) {
			return
		}
	}
}
