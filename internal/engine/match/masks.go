package match

import "slices"

// masks counts receives by their mask, so that a message need only try those in use.
type masks struct {
	exact  int // receives that ignore nothing
	others []maskUse
	place  map[uint64]int // in others
}

type maskUse struct {
	ignore uint64
	count  int
}

func (m *masks) add(ignore uint64) {
	if ignore == 0 {
		m.exact++
		return
	}
	i, ok := m.place[ignore]
	if !ok {
		if m.place == nil {
			m.place = make(map[uint64]int)
		}
		i, m.others = len(m.others), append(m.others, maskUse{ignore: ignore})
		m.place[ignore] = i
	}
	m.others[i].count++
}

func (m *masks) remove(ignore uint64) {
	if ignore == 0 {
		m.exact--
		return
	}
	i, last := m.place[ignore], len(m.others)-1
	if m.others[i].count--; m.others[i].count == 0 {
		m.others[i], m.place[m.others[last].ignore] = m.others[last], i
		m.others = m.others[:last]
		delete(m.place, ignore)
	}
}

const (
	// A masked receive looks at this many messages before it turns to an index.
	maxLooks = 32
	// So many masks have an index at once. A further one replaces the oldest.
	maxIndexes = 8
)

// A maskIndex groups the waiting messages by the bits that one mask leaves, and
// by source if it is for receives that name one. Messages have no links to
// spare for it, so those that are taken stay in it until they are met.
type maskIndex[T any] struct {
	ignore   uint64
	directed bool
	upTo     uint64 // later messages are not in it yet
	size     int    // messages that were put in
	taken    int    // and how many of those have left the queue
	groups   map[maskKey[T]][]indexed[T]
}

type maskKey[T any] struct {
	bits uint64
	from *Source[T]
}

// An indexed message is still queued if its entry has the same number.
type indexed[T any] struct {
	entry *Entry[T]
	seq   uint64
}

func (u *Unexpected[T]) findIndexed(tag, ignore uint64, from *Source[T]) *Entry[T] {
	x := u.indexFor(ignore, from != nil)
	for e := u.after(x.upTo); e != nil; e = e.links[byArrival].next {
		key := maskKey[T]{bits: e.Tag &^ ignore}
		if x.directed {
			key.from = e.from
		}
		x.groups[key] = append(x.groups[key], indexed[T]{e, e.seq})
		x.size++
	}
	x.upTo = u.seq

	key := maskKey[T]{tag &^ ignore, from}
	group := x.groups[key]
	for len(group) > 0 && group[0].entry.seq != group[0].seq {
		group = group[1:]
	}
	if len(group) == 0 {
		delete(x.groups, key)
		return nil
	}
	x.groups[key] = group
	return group[0].entry
}

func (u *Unexpected[T]) indexFor(ignore uint64, directed bool) *maskIndex[T] {
	for _, x := range u.byMask {
		if x.ignore == ignore && x.directed == directed {
			return x
		}
	}
	if len(u.byMask) == maxIndexes {
		u.byMask = slices.Delete(u.byMask, 0, 1)
	}
	x := &maskIndex[T]{ignore: ignore, directed: directed, groups: make(map[maskKey[T]][]indexed[T])}
	u.byMask = append(u.byMask, x)
	return x
}

// unindex notes that e has left, and drops the indexes that are mostly stale.
func (u *Unexpected[T]) unindex(e *Entry[T]) {
	u.byMask = slices.DeleteFunc(u.byMask, func(x *maskIndex[T]) bool {
		if e.seq <= x.upTo {
			x.taken++
		}
		return 4*x.taken > 3*x.size
	})
}
