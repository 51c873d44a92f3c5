package match

// Unexpected holds messages in the order they arrived. The zero value is empty.
//
// Most receives take the oldest message, so messages are hashed only once a
// receive has had to look further.
type Unexpected[T any] struct {
	all      list[T]
	exact    index[T]
	directed index[T]
	seq      uint64
	byMask   []*maskIndex[T]
}

// An index is a table of the messages up to the one numbered hashed.
type index[T any] struct {
	table[T]
	hashed uint64
}

// Empty reports whether no message waits.
func (u *Unexpected[T]) Empty() bool { return u.all.head == nil }

// Add queues a message.
func (u *Unexpected[T]) Add(e *Entry[T], tag uint64, from *Source[T]) {
	u.seq++
	e.Tag, e.ignore, e.from, e.seq = tag, 0, from, u.seq
	u.all.append(byArrival, e)
	from.list.append(bySource, e)
}

// Remove takes a queued message out.
func (u *Unexpected[T]) Remove(e *Entry[T]) {
	u.all.remove(byArrival, e)
	e.from.list.remove(bySource, e)
	if e.seq <= u.exact.hashed {
		u.exact.remove(byTag, e)
	}
	if e.seq <= u.directed.hashed {
		u.directed.remove(byTagAndSource, e)
	}
	if len(u.byMask) > 0 {
		u.unindex(e)
	}
	e.seq, e.from = 0, nil
}

// Find returns the earliest message that a receive takes, or nil.
func (u *Unexpected[T]) Find(tag, ignore uint64, from *Source[T]) *Entry[T] {
	e, c := u.all.head, byArrival
	if from != nil {
		e, c = from.list.head, bySource
	}
	if ignore != 0 {
		for looked := 0; e != nil && (e.Tag^tag)&^ignore != 0; looked++ {
			if looked == maxLooks {
				return u.findIndexed(tag, ignore, from)
			}
			e = e.links[c].next
		}
		return e
	}
	if e == nil || e.Tag == tag {
		return e
	}
	if from != nil {
		u.hash(&u.directed, byTagAndSource)
		return u.directed.withKey(tag, 0, from)
	}
	u.hash(&u.exact, byTag)
	return u.exact.anySource(tag)
}

func (u *Unexpected[T]) hash(x *index[T], c chain) {
	for e := u.after(x.hashed); e != nil; e = e.links[byArrival].next {
		x.add(c, e)
	}
	x.hashed = u.seq
}

// after returns the oldest message that arrived after the one with this number.
func (u *Unexpected[T]) after(seq uint64) (oldest *Entry[T]) {
	for e := u.all.tail; e != nil && e.seq > seq; e = e.links[byArrival].prev {
		oldest = e
	}
	return oldest
}

// Later returns the next message after e that a receive from any source takes,
// or nil. It searches, and is for the rare receive that must pass messages over.
func (u *Unexpected[T]) Later(e *Entry[T], tag, ignore uint64) *Entry[T] {
	for e = e.links[byArrival].next; e != nil && (e.Tag^tag)&^ignore != 0; {
		e = e.links[byArrival].next
	}
	return e
}

// Oldest returns the oldest message of this source or, if it is nil, of any.
func (u *Unexpected[T]) Oldest(from *Source[T]) *Entry[T] {
	if from == nil {
		return u.all.head
	}
	return from.list.head
}
