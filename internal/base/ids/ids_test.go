package ids

import "testing"

func TestRemovedIDFindsNothing(t *testing.T) {
	var table Table[string]
	old := table.Add("old")
	table.Remove(old)
	current := table.Add("current")
	table.Remove(old)
	if Slot(current) != Slot(old) || table.Get(old) != "" || table.Get(0) != "" || table.Get(current) != "current" {
		t.Errorf("%#x finds %q, and %#x finds %q", old, table.Get(old), current, table.Get(current))
	}
}

func TestBurstLeavesNoMemoryAndRepeatsNoID(t *testing.T) {
	var table Table[int]
	var theirs Map[int]
	seen := make(map[uint64]bool)
	for range 2 {
		var burst []uint64
		for i := range 2 * keepBusy {
			id := table.Add(i)
			if seen[id] {
				t.Fatalf("%#x came twice", id)
			}
			seen[id], burst = true, append(burst, id)
			theirs.Set(id, i)
		}
		for _, id := range burst {
			table.Remove(id)
			theirs.Remove(id)
		}
		if cap(table.slots) > 0 || theirs.m != nil {
			t.Fatal("an empty table has kept its memory")
		}
	}
}
