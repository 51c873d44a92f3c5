// Package choose picks the cheapest protocol for an operation. Each protocol
// states its cost as straight lines over ranges of sizes,
// and the lower envelope of the lines is a short table.
package choose

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/weft-hpc/weft/internal/mem/layout"
)

// Operation is what the caller asked for.
type Operation uint8

// The operations that have a choice of protocols.
const (
	Send Operation = iota
	Active
	Put
	Get
)

func (o Operation) String() string { return name(uint8(o), "send", "active", "put", "get") }

// Flags are the caller's hints, with the values of package weft's.
type Flags uint8

// The flags of an operation.
const (
	Sync Flags = 1 << iota
	More
	FreeSoon
)

// String joins the flags' names with commas. It is empty for no flags.
func (f Flags) String() string {
	var names []string
	for i, n := range []string{"sync", "more", "free-soon"} {
		if f&(1<<i) != 0 {
			names = append(names, n)
		}
	}
	return strings.Join(names, ",")
}

// Memory is what is known of the memory on one side.
type Memory uint8

// The kinds of memory.
const (
	Heap       Memory = iota // in no region
	Registered               // in a region made by Register
	Shared                   // in a region made by Alloc
	GPU                      // in a region of package cuda
)

func (m Memory) String() string { return name(uint8(m), "heap", "registered", "shared", "gpu") }

func name(i uint8, names ...string) string {
	if int(i) < len(names) {
		return names[i]
	}
	return fmt.Sprintf("unknown(%d)", i)
}

// A Key is everything but the size that a choice depends on, a byte for each:
//
//	byte  7    6       5       4      3            2      1      0
//	      GPU  device  remote  local  log2 pieces  class  flags  operation
type Key uint64

// NewKey packs a key. The number of pieces is rounded up to a power of two.
// Device says whether an RDMA device can use the local memory as it is.
func NewKey(op Operation, flags Flags, class layout.Class, pieces int, local, remote Memory, device bool) Key {
	k := Key(op) | Key(flags)<<8 | Key(class)<<16 | Key(bits.Len(uint(max(pieces, 1)-1)))<<24 |
		Key(local)<<32 | Key(remote)<<40
	if device {
		k |= 1 << 48
	}
	return k
}

// OnGPU adds which GPU has the local memory.
func (k Key) OnGPU(index int) Key { return k | Key(index)<<56 }

// Operation returns the key's operation.
func (k Key) Operation() Operation { return Operation(k) }

// Flags returns the key's flags.
func (k Key) Flags() Flags { return Flags(k >> 8) }

// Class returns the class of the local layout.
func (k Key) Class() layout.Class { return layout.Class(k >> 16) }

// Pieces returns the most pieces that a layout with this key has.
func (k Key) Pieces() int { return 1 << min(uint8(k>>24), bits.UintSize-2) }

// Local returns the kind of the caller's memory.
func (k Key) Local() Memory { return Memory(k >> 32) }

// Remote returns the kind of memory that a put or get reaches.
func (k Key) Remote() Memory { return Memory(k >> 40) }

// Device reports whether an RDMA device can use the local memory as it is.
func (k Key) Device() bool { return k>>48&1 != 0 }

// String describes the key, as in "put (more) of strided heap memory in up to 8
// pieces, remote memory shared".
func (k Key) String() string {
	s := k.Operation().String()
	if k.Flags() != 0 {
		s += " (" + k.Flags().String() + ")"
	}
	s += fmt.Sprintf(" of %v %v memory", k.Class(), k.Local())
	if k.Local() == GPU {
		s += fmt.Sprintf(" on GPU %d", k>>56)
	}
	if k.Class() != layout.Contiguous {
		s += fmt.Sprintf(" in up to %d pieces", k.Pieces())
	}
	if k.Operation() == Put || k.Operation() == Get {
		s += ", remote memory " + k.Remote().String()
	}
	if k.Device() {
		s += ", with a device"
	}
	return s
}
