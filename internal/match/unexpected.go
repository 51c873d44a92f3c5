package match

// Unexpected holds messages in the order they arrived. The zero value is empty.
//
// Most receives take the oldest message, so messages are hashed only once a
// receive has had to look further.
type Unexpected[T any] struct {
	all      list[T]
	exact    table[T]
	directed table[T]
	seq      uint64
	hashed   uint64 // messages up to this one are in the tables
}

// Empty reports whether no message waits.
func (u *Unexpected[T]) Empty() bool { return u.all.head == nil }

// Add queues a message.
func (u *Unexpected[T]) Add(e *Entry[T], tag uint64, from *Source[T]) {
	u.seq++
	e.Tag, e.from, e.seq = tag, from, u.seq
	u.all.append(byArrival, e)
	from.list.append(bySource, e)
}

// Remove takes a queued message out.
func (u *Unexpected[T]) Remove(e *Entry[T]) {
	u.all.remove(byArrival, e)
	e.from.list.remove(bySource, e)
	if e.seq <= u.hashed {
		u.exact.remove(byTag, e)
		u.directed.remove(byTagAndSource, e)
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
		for e != nil && (e.Tag^tag)&^ignore != 0 {
			e = e.links[c].next
		}
		return e
	}
	if e == nil || e.Tag == tag {
		return e
	}
	u.hash()
	if from != nil {
		return u.directed.oneSource(tag, from)
	}
	return u.exact.anySource(tag)
}

func (u *Unexpected[T]) hash() {
	var first *Entry[T]
	for e := u.all.tail; e != nil && e.seq > u.hashed; e = e.links[byArrival].prev {
		first = e
	}
	for e := first; e != nil; e = e.links[byArrival].next {
		u.exact.add(byTag, e)
		u.directed.add(byTagAndSource, e)
	}
	u.hashed = u.seq
}

// From returns the messages of one source, oldest first.
func (u *Unexpected[T]) From(from *Source[T]) []T {
	var found []T
	for e := from.list.head; e != nil; e = e.links[bySource].next {
		found = append(found, e.Value)
	}
	return found
}
