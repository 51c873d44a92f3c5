package match

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// An item is a receive or a message, as the reference matcher sees it.
type item struct {
	entry       Entry[*item]
	tag, ignore uint64
	source      int // or anyone
}

const anyone = -1

func takes(receive, message *item) bool {
	return (receive.source == anyone || receive.source == message.source) &&
		receive.tag&^receive.ignore == message.tag&^receive.ignore
}

// A world is both queues, and the plain lists that they must agree with.
type world struct {
	*rand.Rand
	t                  *testing.T
	posted             Posted[*item]
	unexpected         Unexpected[*item]
	postedBy, sentBy   []Source[*item]
	receives, messages []*item
	spare              [2][]*item // entries are used again, each in its own queue
	tags               uint64
}

func pick(sources []Source[*item], i int) *Source[*item] {
	if i == anyone {
		return nil
	}
	return &sources[i]
}

func (w *world) spareFor(list *[]*item) *[]*item {
	if list == &w.receives {
		return &w.spare[0]
	}
	return &w.spare[1]
}

func (w *world) newItem(list *[]*item, source int) *item {
	it, spare := &item{}, w.spareFor(list)
	if n := len(*spare); n > 0 {
		it, *spare = (*spare)[n-1], (*spare)[:n-1]
	}
	it.entry.Value, it.source, it.ignore = it, source, 0
	it.tag = w.Uint64N(w.tags) << (w.IntN(2) * 40)
	return it
}

// agree compares what a queue found with the list's element i, and takes that out.
func (w *world) agree(found *Entry[*item], list *[]*item, i int, remove func(*Entry[*item])) bool {
	if i < 0 {
		if found != nil {
			w.t.Fatalf("found tag %#x, which does not match", found.Tag)
		}
		return false
	}
	want := (*list)[i]
	if found != &want.entry || !found.Queued() {
		w.t.Fatalf("did not find the earliest match, %d of %d, with tag %#x", i, len(*list), want.tag)
	}
	if remove(found); found.Queued() {
		w.t.Fatal("an entry is queued after Remove")
	}
	spare := w.spareFor(list)
	*list, *spare = slices.Delete(*list, i, i+1), append(*spare, want)
	return true
}

func (w *world) post() {
	r := w.newItem(&w.receives, w.IntN(len(w.sentBy)+1)-1)
	if w.IntN(8) == 0 {
		r.ignore = []uint64{1, 6, 1 << 40, ^uint64(0)}[w.IntN(4)]
	}
	i := slices.IndexFunc(w.messages, func(m *item) bool { return takes(r, m) })
	if w.agree(w.unexpected.Find(r.tag, r.ignore, pick(w.sentBy, r.source)), &w.messages, i, w.unexpected.Remove) {
		return
	}
	w.receives = append(w.receives, r)
	if w.IntN(4) > 0 {
		w.posted.Add(&r.entry, r.tag, r.ignore, pick(w.postedBy, r.source))
		return
	}
	// It takes its place now, and is queued only after some that start later.
	place := w.posted.Next()
	for range w.IntN(4) {
		w.post()
	}
	if later := w.receives[len(w.receives)-1] != r; w.posted.Newest(place) == later {
		w.t.Fatal("Newest is wrong")
	}
	w.posted.AddAt(place, &r.entry, r.tag, r.ignore, pick(w.postedBy, r.source))
}

func (w *world) arrive() {
	m := w.newItem(&w.messages, w.IntN(len(w.sentBy)))
	i := slices.IndexFunc(w.receives, func(r *item) bool { return takes(r, m) })
	if !w.agree(w.posted.Find(m.tag, &w.postedBy[m.source]), &w.receives, i, w.posted.Remove) {
		w.unexpected.Add(&m.entry, m.tag, &w.sentBy[m.source])
		w.messages = append(w.messages, m)
	}
}

func (w *world) cancel(list *[]*item, remove func(*Entry[*item])) {
	if len(*list) > 0 {
		i := w.IntN(len(*list))
		w.agree(&(*list)[i].entry, list, i, remove)
	}
}

func (w *world) checkListings() {
	for source := anyone; source < len(w.sentBy); source++ {
		naming := w.posted.Naming(pick(w.postedBy, source))
		if want := slices.ContainsFunc(w.receives, func(r *item) bool { return r.source == source }); (naming != nil) != want ||
			want && naming.Value.source != source {
			w.t.Fatalf("Naming(%d) is wrong", source)
		}
		i := slices.IndexFunc(w.messages, func(m *item) bool { return source == anyone || m.source == source })
		if oldest := w.unexpected.Oldest(pick(w.sentBy, source)); (oldest != nil) != (i >= 0) || i >= 0 && oldest.Value != w.messages[i] {
			w.t.Fatalf("Oldest(%d) is wrong", source)
		}
	}
	if w.unexpected.Empty() != (len(w.messages) == 0) || w.posted.Len() != len(w.receives) {
		w.t.Fatal("Empty or Len is wrong")
	}
}

func sources(n int) (all []Source[*item]) {
	for range n {
		all = append(all, NewSource[*item]())
	}
	return all
}

func TestAgreesWithLists(t *testing.T) {
	for seed := range uint64(60) {
		t.Logf("seed %d", seed)
		n := 1 + int(seed%4)
		w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, postedBy: sources(n), sentBy: sources(n), tags: 2 << (seed % 11)}
		for range 8 {
			posts := w.IntN(19) // so that each queue in turn grows long
			for range 400 {
				switch r := w.IntN(20); {
				case r < posts:
					w.post()
				case r < 18:
					w.arrive()
				case r == 18:
					w.cancel(&w.receives, w.posted.Remove)
				default:
					w.cancel(&w.messages, w.unexpected.Remove)
				}
			}
			w.checkListings()
		}
	}
}

// steps returns how many entries a search looks at, on average over those in the table.
func (t *table[T]) steps(c chain) float64 {
	total := 0
	for _, b := range t.buckets {
		for depth, e := 1, b.head; e != nil; depth, e = depth+1, e.links[c].next {
			total += depth
		}
	}
	return float64(total) / float64(t.count)
}

func TestExactTagsTakeConstantTime(t *testing.T) {
	const n = 100_000
	items := make([]item, 3*n)
	for name, tag := range map[string]func(i uint64) uint64{
		"consecutive":  func(i uint64) uint64 { return i },
		"high bits":    func(i uint64) uint64 { return i << 44 },
		"two fields":   func(i uint64) uint64 { return i%316<<32 | i/316 },
		"equal halves": func(i uint64) uint64 { return i<<32 | i },
	} {
		var posted Posted[*item]
		var unexpected Unexpected[*item]
		from := sources(8)
		for i := range uint64(n) {
			posted.Add(&items[i].entry, tag(i), 0, nil)
			posted.Add(&items[n+i].entry, tag(i), 0, &from[i%4])
			unexpected.Add(&items[2*n+i].entry, tag(i), &from[4+i%4])
		}
		if unexpected.Find(tag(n-1), 0, nil) != &items[3*n-1].entry || unexpected.Find(tag(n-1), 0, &from[7]) != &items[3*n-1].entry ||
			posted.Find(tag(n-1), &from[0]) != &items[n-1].entry {
			t.Errorf("%s: the last is not found", name)
		}
		for table, steps := range map[string]float64{
			"receives": posted.table.steps(byTagAndSource),
			"messages": unexpected.exact.steps(byTag), "messages by source": unexpected.directed.steps(byTagAndSource),
		} {
			if !(steps < 2) {
				t.Errorf("%s tags: finding one of %d %s takes %.1f steps", name, n, table, steps)
			}
		}
		for i := range n {
			posted.Remove(&items[i].entry)
			posted.Remove(&items[n+i].entry)
			unexpected.Remove(&items[2*n+i].entry)
		}
		if posted.table.buckets != nil || unexpected.exact.buckets != nil {
			t.Errorf("%s: empty queues keep their large tables", name)
		}
		if posted.Find(0, &from[0]) != nil || unexpected.Find(0, 0, nil) != nil {
			t.Errorf("%s: an empty queue has a match", name)
		}
	}
}

func TestNoAllocations(t *testing.T) {
	var posted Posted[*item]
	var unexpected Unexpected[*item]
	var a, b item
	from := sources(2)
	if n := testing.AllocsPerRun(100, func() {
		posted.Add(&a.entry, 1, 0, &from[0])
		posted.Remove(posted.Find(1, &from[0]))
		unexpected.Add(&a.entry, 1, &from[1])
		unexpected.Add(&b.entry, 2, &from[1])
		unexpected.Remove(unexpected.Find(2, 0, nil))
		unexpected.Remove(unexpected.Find(1, 0, nil))
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
