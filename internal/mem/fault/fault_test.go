package fault

import "testing"

// Go starts its heap at any page, so the first objects may lie across any boundary from the one that is asked.
func TestHeapIncludesWhatWasAllocatedEarlier(t *testing.T) {
	const mapping = 0x7f00_0000_0000
	for _, object := range []uint64{0x1234_4000_6140, 0x1234_4040_0000, 0x1234_403f_fff8} {
		start := heapAround(object, mapping)
		for _, address := range []uint64{object - 1<<20, object, object + 1<<30} {
			if address-start >= heapSpan {
				t.Errorf("with an object at %#x, %#x is not taken for the heap", object, address)
			}
		}
	}
	if start := heapAround(mapping-heapSpan, mapping); start != nowhere {
		t.Errorf("a heap beside the mappings is trusted from %#x", start)
	}
}
