package match

// Posted holds receives in the order they were started. The zero value is empty.
//
// Most messages take the oldest receive, so receives are sorted into the tables
// only once a message has had to look further.
type Posted[T any] struct {
	// fresh holds the receives that are not sorted yet, which are later than all
	// that are. To spare stores, its head's prev and an empty list's tail may be
	// stale until tidy is called.
	fresh  list[T]
	seq    uint64
	sorted uint64 // receives up to this one are not in fresh
	count  int

	table  table[T]  // the sorted receives
	anyone Source[T] // stands for any source
}

// Add queues a receive for the tags that equal tag outside ignore, from one
// source or, if from is nil, any. It returns the receive's place in the order.
func (p *Posted[T]) Add(e *Entry[T], tag, ignore uint64, from *Source[T]) (place uint64) {
	p.seq++
	p.count++
	e.Tag, e.ignore, e.from, e.seq = tag, ignore, from, p.seq
	t := p.fresh.tail
	e.links[byArrival], p.fresh.tail = link[T]{prev: t}, e
	if p.fresh.head == nil {
		p.fresh.head = e
	} else {
		t.links[byArrival].next = e
	}
	return p.seq
}

func (p *Posted[T]) tidy() {
	if e := p.fresh.head; e != nil {
		e.links[byArrival].prev = nil
	} else {
		p.fresh.tail = nil
	}
}

// Next returns the place of a receive that starts now and is not queued.
func (p *Posted[T]) Next() uint64 {
	p.seq++
	return p.seq
}

// AddAt is Add for a receive that has a place already.
func (p *Posted[T]) AddAt(place uint64, e *Entry[T], tag, ignore uint64, from *Source[T]) {
	p.count++
	e.Tag, e.ignore, e.from, e.seq = tag, ignore, from, place
	if place > p.sorted {
		p.tidy()
		p.fresh.push(byArrival, e)
	} else {
		p.sort(e)
	}
}

// Newest reports whether no receive has started since the one with this place.
func (p *Posted[T]) Newest(place uint64) bool { return place == p.seq }

// Len returns the number of queued receives.
func (p *Posted[T]) Len() int { return p.count }

func (p *Posted[T]) source(from *Source[T]) *Source[T] {
	if from == nil {
		return &p.anyone
	}
	return from
}

func (p *Posted[T]) sort(e *Entry[T]) {
	from := p.source(e.from)
	from.masks.add(e.ignore)
	from.list.append(bySource, e)
	p.table.add(byTagAndSource, e)
}

func (p *Posted[T]) sortAll() {
	p.tidy()
	for e := p.fresh.head; e != nil; e = p.fresh.head {
		p.fresh.remove(byArrival, e)
		p.sort(e)
	}
	p.sorted = p.seq
}

// Remove takes a queued receive out.
func (p *Posted[T]) Remove(e *Entry[T]) {
	if p.count--; e.seq > p.sorted {
		p.tidy()
		p.fresh.remove(byArrival, e)
	} else {
		p.unsort(e)
	}
	e.seq = 0
}

func (p *Posted[T]) unsort(e *Entry[T]) {
	from := p.source(e.from)
	from.masks.remove(e.ignore)
	from.list.remove(bySource, e)
	p.table.remove(byTagAndSource, e)
}

func (e *Entry[T]) takes(tag uint64, from *Source[T]) bool {
	return (e.Tag^tag)&^e.ignore == 0 && (e.from == from || e.from == nil)
}

// Oldest is Find for the usual case, and small enough to inline. It returns nil
// where Find would have to search.
func (p *Posted[T]) Oldest(tag uint64, from *Source[T]) *Entry[T] {
	if e := p.fresh.head; e != nil && p.table.count == 0 && e.takes(tag, from) {
		return e
	}
	return nil
}

// RemoveOldest is Remove for what Oldest has just returned.
func (p *Posted[T]) RemoveOldest(e *Entry[T]) {
	p.fresh.head, e.seq = e.links[byArrival].next, 0
	e.links[byArrival] = link[T]{} // or dropped receives would keep each other alive
	p.count--
}

// Find returns the earliest receive that takes a message, or nil.
func (p *Posted[T]) Find(tag uint64, from *Source[T]) *Entry[T] {
	if p.table.count > 0 {
		if e := p.findSorted(tag, from); e != nil {
			return e
		}
	}
	if e := p.fresh.head; e == nil || e.takes(tag, from) {
		return e
	}
	p.sortAll()
	return p.findSorted(tag, from)
}

func (p *Posted[T]) findSorted(tag uint64, from *Source[T]) (best *Entry[T]) {
	if from.list.head != nil {
		best = p.earlier(nil, tag, from, &from.masks)
	}
	if p.anyone.list.head != nil {
		best = p.earlier(best, tag, nil, &p.anyone.masks)
	}
	return best
}

// earlier returns the earliest of best and the receives for exactly this source that take the tag.
func (p *Posted[T]) earlier(best *Entry[T], tag uint64, from *Source[T], used *masks) *Entry[T] {
	if used.exact > 0 {
		best = first(best, p.table.withKey(tag, 0, from))
	}
	for _, m := range used.others {
		best = first(best, p.table.withKey(tag, m.ignore, from))
	}
	return best
}

func first[T any](a, b *Entry[T]) *Entry[T] {
	if a == nil || b != nil && b.seq < a.seq {
		return b
	}
	return a
}

// Naming returns one of the receives for exactly this source or, if it is nil,
// for any. It returns nil if there is none.
func (p *Posted[T]) Naming(from *Source[T]) *Entry[T] {
	p.sortAll()
	return p.source(from).list.head
}
