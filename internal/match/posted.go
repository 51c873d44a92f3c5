package match

// Posted holds receives in the order they were started. The zero value is empty.
type Posted[T any] struct {
	exact    table[T] // one tag, any source
	directed table[T] // one tag, one source
	masked   list[T]  // several tags, any source; those for one source are in its list
	seq      uint64
	count    int
}

// Add queues a receive for the tags that equal tag outside ignore, from one
// source or, if from is nil, any.
func (p *Posted[T]) Add(e *Entry[T], tag, ignore uint64, from *Source[T]) {
	p.AddAt(p.Next(), e, tag, ignore, from)
}

// Next returns the place in the order of a receive that starts now.
func (p *Posted[T]) Next() uint64 {
	p.seq++
	return p.seq
}

// Newest reports whether no receive has started since the one with this place.
func (p *Posted[T]) Newest(place uint64) bool { return place == p.seq }

// Len returns the number of queued receives.
func (p *Posted[T]) Len() int { return p.count }

// AddAt is Add with a place from Next. It walks past the later receives in its list.
func (p *Posted[T]) AddAt(place uint64, e *Entry[T], tag, ignore uint64, from *Source[T]) {
	p.count++
	e.Tag, e.ignore, e.from, e.seq = tag, ignore, from, place
	switch {
	case from == nil && ignore == 0:
		p.exact.add(byTag, e)
	case from == nil:
		p.masked.push(byArrival, e)
	case ignore == 0:
		from.count++
		p.directed.add(byTagAndSource, e)
	default:
		from.list.push(byArrival, e)
	}
}

// Remove takes a queued receive out.
func (p *Posted[T]) Remove(e *Entry[T]) {
	switch {
	case e.from == nil && e.ignore == 0:
		p.exact.remove(byTag, e)
	case e.from == nil:
		p.masked.remove(byArrival, e)
	case e.ignore == 0:
		e.from.count--
		p.directed.remove(byTagAndSource, e)
	default:
		e.from.list.remove(byArrival, e)
	}
	e.seq = 0
	p.count--
}

// Find returns the earliest receive that takes a message, or nil.
func (p *Posted[T]) Find(tag uint64, from *Source[T]) *Entry[T] {
	var best *Entry[T]
	if from.count > 0 {
		best = p.directed.oneSource(tag, from)
	}
	if p.exact.count > 0 {
		if e := p.exact.anySource(tag); e != nil && (best == nil || e.seq < best.seq) {
			best = e
		}
	}
	if from.list.head != nil {
		best = earlierMasked(from.list.head, tag, best)
	}
	if p.masked.head != nil {
		best = earlierMasked(p.masked.head, tag, best)
	}
	return best
}

func earlierMasked[T any](e *Entry[T], tag uint64, best *Entry[T]) *Entry[T] {
	for ; e != nil && (best == nil || e.seq < best.seq); e = e.links[byArrival].next {
		if (e.Tag^tag)&^e.ignore == 0 {
			return e
		}
	}
	return best
}

// Naming returns the receives for exactly this source or, if it is nil, for any.
func (p *Posted[T]) Naming(from *Source[T]) []T {
	var found []T
	collect := func(l list[T], c chain) {
		for e := l.head; e != nil; e = e.links[c].next {
			if e.from == from {
				found = append(found, e.Value)
			}
		}
	}
	if from == nil {
		collect(p.masked, byArrival)
		for _, b := range p.exact.buckets {
			collect(b, byTag)
		}
		return found
	}
	collect(from.list, byArrival)
	if from.count > 0 {
		for _, b := range p.directed.buckets {
			collect(b, byTagAndSource)
		}
	}
	return found
}
