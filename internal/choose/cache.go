package choose

import "fmt"

// Tables holds a table for each key, built on first use. Endpoints with the same
// transport set-up share one. It does no locking.
type Tables struct {
	build func(Key) Table
	byKey map[Key]Table
}

// NewTables returns Tables that call build once for each key.
func NewTables(build func(Key) Table) *Tables {
	return &Tables{build: build, byKey: make(map[Key]Table)}
}

// Table returns the [Table.Ranges] of k's table, which the caller must not change.
func (t *Tables) Table(k Key) Table {
	table, ok := t.byKey[k]
	if !ok {
		table = t.build(k).Ranges()
		t.byKey[k] = table
	}
	return table
}

// A Cache remembers the table of the last key, which spares most operations the
// map. The zero value is ready to use.
type Cache struct {
	from  *Tables
	key   Key
	table Table
}

// Pick returns the protocol for size bytes under k.
func (c *Cache) Pick(t *Tables, k Key, size int) (uint8, error) {
	if c.key != k || c.from != t {
		*c = Cache{from: t, key: k, table: t.Table(k)}
	}
	if protocol, ok := c.table.Pick(size); ok {
		return protocol, nil
	}
	return 0, fmt.Errorf("no protocol can carry %d bytes for %v", size, k)
}
