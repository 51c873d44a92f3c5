// Package gpu is the contract between the engine and a GPU's driver. It links no
// driver: only a program that imports package cuda has an implementation.
//
// Every method of a Device, an Allocation or an Import calls the driver, which may
// take any time. So none is called under a shard's lock.
package gpu

import (
	"errors"
	"unsafe" // a device's addresses are handled as slices, which nothing reads or writes
)

// MaxDevices bounds the index of a device, which travels in a byte.
const MaxDevices = 254

// ErrCopy marks the failure of a copy to or from a GPU.
var ErrCopy = errors.New("the GPU could not copy")

// ErrFreed means that another library has freed the memory under its region.
var ErrFreed = errors.New("the memory was freed while it was registered")

// Info describes a device. It does not change.
type Info struct {
	Index       int
	Name, BusID string
	Memory      int64

	Direct     bool // an adapter can be given its memory
	NeedsFlush bool // what an adapter has written is visible to kernels only after a Flush
}

// A Device is one GPU as this process uses it.
type Device interface {
	// Pin locks host memory for the copies of every device, until unpin is called.
	Pin(b []byte) (unpin func(), err error)

	// Import opens another process's memory for this device's copies.
	Import(h Handle) (Import, error)

	// Flush makes what an adapter has written visible to kernels.
	Flush() error
}

// Memory is a range of one device's memory.
type Memory struct {
	Allocation
	Device Device
	Info   *Info
	Names  []byte  // has its addresses; see [Names]
	Owned  bool    // Close frees it
	Alone  bool    // its Handle opens nobody else's memory
	Handle *Handle // nil if no other process can open it
}

// An Allocation is what the driver does with a Memory.
type Allocation interface {
	// Copy makes the copies, in any order, and returns once none is under way. Each
	// is between this memory and pinned memory, an Import or memory of the same device.
	Copy(copies []Copy) error

	// DMABuf exports the memory, which starts at offset. The caller closes fd.
	DMABuf() (fd int, offset uint64, err error)

	// Close frees the memory, unless it is another library's.
	Close()
}

// A Copy names its two sides by their addresses, on a device or on the host.
type Copy struct {
	Dst, Src uint64
	Len      int
}

// A Handle lets another process of this host open a whole allocation, and says
// which part of it is meant.
type Handle struct {
	Opaque      [64]byte
	Buffer      uint64 // the allocation's id, which unlike its address is never used again
	Offset, Len uint64
}

// An Import is the part that a Handle means, in this process.
type Import interface {
	// Names needs no driver.
	Names() []byte
	Close()
}

// Names returns a slice that has the addresses of a device's memory, so that
// layouts and adapters can cut it up like any other. It faults when it is touched.
func Names(addr uint64, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), size)
}
