package match

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The queue is long enough here for masked receives to use indexes, and there are more masks than indexes.
func TestIndexesAgreeWithList(t *testing.T) {
	var (
		queue   Unexpected[int]
		waiting []*Entry[int]
		indexed bool
	)
	from := []Source[int]{NewSource[int](), NewSource[int]()}
	rng := rand.New(rand.NewPCG(2, 2))
	for range 20_000 {
		tag, source := rng.Uint64N(1<<12), &from[rng.IntN(2)]
		if len(waiting) < 20*maxLooks {
			e := new(Entry[int])
			queue.Add(e, tag, source)
			waiting = append(waiting, e)
			continue
		}
		if rng.IntN(2) == 0 {
			source = nil
		}
		ignore := 1 + rng.Uint64N(maxIndexes/2+1)
		i := slices.IndexFunc(waiting, func(e *Entry[int]) bool { return (e.Tag^tag)&^ignore == 0 && (source == nil || e.from == source) })
		got := queue.Find(tag, ignore, source)
		if i < 0 && got != nil || i >= 0 && got != waiting[i] {
			t.Fatalf("tag %#x ignoring %#x found message %d, want %d", tag, ignore, slices.Index(waiting, got), i)
		}
		if indexed = indexed || len(queue.byMask) > 0; i >= 0 {
			queue.Remove(got)
			waiting = slices.Delete(waiting, i, i+1)
		}
	}
	if !indexed {
		t.Error("no receive used an index")
	}
}
