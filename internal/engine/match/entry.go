// Package match pairs receives with messages by tag and source. [Posted] holds
// receives that wait for a message, and [Unexpected] messages that wait for a
// receive. Both are intrusive, so they allocate only to grow their hash tables.
// Neither searches: a match costs one look-up for each distinct mask in use.
package match

import "math/rand/v2"

// An Entry is embedded in whatever is queued, and is in one queue at most.
type Entry[T any] struct {
	links  [chains]link[T]
	from   *Source[T]
	seq    uint64 // order of arrival; zero while in no queue
	ignore uint64
	Tag    uint64
	Value  T
}

// Init readies an entry that is in no queue.
func (e *Entry[T]) Init(value T, tag uint64) { e.Value, e.Tag = value, tag }

// SetTag changes the tag of an entry that is in no queue.
func (e *Entry[T]) SetTag(tag uint64) { e.Tag = tag }

// Queued reports whether the entry is in a queue.
func (e *Entry[T]) Queued() bool { return e.seq != 0 }

// A Source stands for one peer in one queue.
type Source[T any] struct {
	list  list[T]
	salt  uint64
	masks masks // of its sorted receives
}

// NewSource returns a source with nothing queued.
func NewSource[T any]() Source[T] { return Source[T]{salt: rand.Uint64()} }

// A chain is one of the lists that an entry can be in at once.
type chain int

const (
	byArrival chain = iota
	bySource
	byTag
	byTagAndSource
	chains
)

type link[T any] struct{ prev, next *Entry[T] }

type list[T any] struct{ head, tail *Entry[T] }

func (l *list[T]) append(c chain, e *Entry[T]) {
	if t := l.tail; t != nil {
		e.links[c].prev, t.links[c].next = t, e
	} else {
		l.head = e
	}
	l.tail = e
}

// push adds e in the order of seq, which is nearly always at the tail.
func (l *list[T]) push(c chain, e *Entry[T]) {
	prev, before := l.tail, &l.tail
	for prev != nil && prev.seq > e.seq {
		before = &prev.links[c].prev
		prev = *before
	}
	after := &l.head
	if prev != nil {
		after = &prev.links[c].next
	}
	e.links[c] = link[T]{prev, *after}
	*before, *after = e, e
}

func (l *list[T]) remove(c chain, e *Entry[T]) {
	k := &e.links[c]
	if k.prev != nil {
		k.prev.links[c].next = k.next
	} else {
		l.head = k.next
	}
	if k.next != nil {
		k.next.links[c].prev = k.prev
	} else {
		l.tail = k.prev
	}
	*k = link[T]{}
}

// A table hashes entries by tag and, on the byTagAndSource chain, by source
// too. Entries with equal keys stay in the order they were added.
type table[T any] struct {
	buckets []list[T]
	factor  uint64 // odd and random, so that a peer cannot aim at one bucket
	shift   uint8
	count   int
}

const (
	minBucketBits = 6
	// An empty table with more buckets than this gives them back.
	keepBuckets = 1 << 12
)

func (t *table[T]) bucket(key uint64) *list[T] {
	// With fewer rounds, some factors pile up evenly spaced tags.
	const mix = 0x9e3779b97f4a7c15
	key *= t.factor
	key = (key ^ key>>32) * mix
	return &t.buckets[(key^key>>32)*mix>>(t.shift&63)]
}

func (e *Entry[T]) key(c chain) uint64 {
	if c == byTag {
		return e.Tag
	}
	return keyOf(e.Tag, e.ignore, e.from)
}

// keyOf is the key on the byTagAndSource chain. A nil source stands for any.
func keyOf[T any](tag, ignore uint64, from *Source[T]) uint64 {
	key := tag&^ignore + ignore*0xd6e8feb86659fd93
	if from != nil {
		key += from.salt
	}
	return key
}

func (t *table[T]) add(c chain, e *Entry[T]) {
	if t.count >= len(t.buckets) {
		t.grow(c)
	}
	t.count++
	t.bucket(e.key(c)).push(c, e)
}

func (t *table[T]) remove(c chain, e *Entry[T]) {
	t.bucket(e.key(c)).remove(c, e)
	if t.count--; t.count == 0 && len(t.buckets) > keepBuckets {
		t.buckets = nil
	}
}

func (t *table[T]) grow(c chain) {
	old := t.buckets
	if old == nil {
		t.factor, t.shift = rand.Uint64()|1, 64-minBucketBits
	} else {
		t.shift--
	}
	t.buckets = make([]list[T], 1<<(64-t.shift))
	for i := range old {
		for e := old[i].head; e != nil; e = old[i].head {
			old[i].remove(c, e)
			t.bucket(e.key(c)).push(c, e)
		}
	}
}

// anySource returns the first entry with the tag, in a table on the byTag chain.
func (t *table[T]) anySource(tag uint64) *Entry[T] {
	e := t.bucket(tag).head
	for e != nil && e.Tag != tag {
		e = e.links[byTag].next
	}
	return e
}

// withKey returns the first entry with this mask and source that takes the tag,
// in a table on the byTagAndSource chain.
func (t *table[T]) withKey(tag, ignore uint64, from *Source[T]) *Entry[T] {
	e := t.bucket(keyOf(tag, ignore, from)).head
	for e != nil && ((e.Tag^tag)&^ignore != 0 || e.ignore != ignore || e.from != from) {
		e = e.links[byTagAndSource].next
	}
	return e
}
