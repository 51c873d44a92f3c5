// Package cuda lets weft send from and receive into the memory of NVIDIA GPUs.
//
// It has run only against a stand-in for the driver, and never on a GPU. On a
// machine that has one, this runs the same tests against the real driver:
//
//	WEFTTEST_CUDA=driver go test -tags cuda ./tests/gpu
//
// A region of this package works wherever a region does. [weft.Region.Spans] gives
// a buffer for any send, receive, call, reply, put or get, and [weft.Region.Key]
// and [weft.Region.Lease] let peers put and get. Its Bytes is nil, and it has no
// atomics. A peer needs this package only for GPU memory of its own.
//
// Weft does not wait for kernels. Finish those that use the memory before you start
// an operation on it, or tell a peer to. The same goes for asynchronous copies, while
// cudaMemcpy and cudaMemset on a region end before they return. What weft has written
// when an operation ends is visible to kernels that are launched afterwards.
//
// The driver, libcuda.so.1, is loaded on first use, so neither cgo nor the CUDA
// toolkit is needed. That works on Linux, for amd64 and arm64. See docs/gpu.md for
// how the data moves.
package cuda

import (
	"fmt"
	"unsafe" // to reach what package weft's types wrap, which it does not export

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/engine"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/gpu/nvidia"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Device is a GPU that this process may use.
type Device struct {
	Index       int // for Alloc; CUDA_VISIBLE_DEVICES changes it
	Name, BusID string
	Memory      int64 // bytes
}

// Devices lists the GPUs. With no driver, or no GPU, the error says so and
// matches [errors.ErrUnsupported].
func Devices() ([]Device, error) {
	found, err := nvidia.Devices()
	if err != nil {
		return nil, progress.Describe("list GPUs", nil, err)
	}
	devices := make([]Device, len(found))
	for i, d := range found {
		devices[i] = Device{d.Index, d.Name, d.BusID, d.Memory}
	}
	return devices, nil
}

// Alloc returns a region of size zeroed bytes on a device, of which it takes a
// multiple of 2 MiB. Closing the region frees them. RemoteAtomic is refused, and
// so is RemoteAll, which includes it.
func Alloc(w *weft.Worker, device, size int, access weft.Access) (*weft.Region, error) {
	return add(w, fmt.Sprintf("allocate %d bytes on GPU %d", size, device), access, func() (*gpu.Memory, error) {
		d, err := nvidia.Numbered(device)
		if err != nil {
			return nil, err
		}
		return d.Alloc(size)
	})
}

// Register returns a region of the size bytes at ptr, which lie in one allocation
// of any library, or in mapped parts of one range of the virtual-memory interface.
// It waits for the default stream. Close the region before you free the memory. That
// fails the operations that still use it, and waits for peers that have it open.
func Register(w *weft.Worker, ptr uintptr, size int, access weft.Access) (*weft.Region, error) {
	return add(w, fmt.Sprintf("register %d bytes at %#x", size, ptr), access, func() (*gpu.Memory, error) {
		return nvidia.Adopt(uint64(ptr), size)
	})
}

// Pointer returns the device's address of a region from Alloc or Register, for
// kernels. It is zero for any other region, and for a lease.
func Pointer(r *weft.Region) uintptr {
	inner := *(**region.Region)(unsafe.Pointer(r))
	if inner.GPU == nil {
		return 0
	}
	return uintptr(memory.Address(inner.Whole()))
}

// Each of the two types is one pointer.
var _, _ [unsafe.Sizeof(uintptr(0))]byte = [unsafe.Sizeof(weft.Worker{})]byte{}, [unsafe.Sizeof(weft.Region{})]byte{}

func add(w *weft.Worker, operation string, access weft.Access, get func() (*gpu.Memory, error)) (*weft.Region, error) {
	m, err := get()
	if err != nil {
		return nil, progress.Describe(operation, nil, err)
	}
	r, err := (*(**engine.Worker)(unsafe.Pointer(w))).AddGPU(m, region.Access(access))
	if err != nil {
		return nil, progress.Describe(operation, nil, err)
	}
	return (*weft.Region)(unsafe.Pointer(&r)), nil
}
