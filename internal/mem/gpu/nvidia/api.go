// Package nvidia implements package gpu with the CUDA driver, which it loads at run time.
package nvidia

import (
	"errors"
	"fmt"
	"sync"
)

// The constants and layouts of cuda.h. The tests' stand-in is compiled against it.
const (
	attributeUnifiedAddressing = 41
	attributeGPUDirect         = 116
	attributeFlushOptions      = 117
	attributeWritesOrdering    = 118
	attributeDMABuf            = 124

	pointerMemoryType = 2
	pointerSyncMemops = 6
	pointerBufferID   = 7
	pointerIsManaged  = 8
	pointerDevice     = 9
	pointerRangeStart = 11
	pointerRangeSize  = 12

	memoryTypeDevice     = 2
	streamNonBlocking    = 1
	hostRegisterPortable = 1
	lazyPeerAccess       = 1
	handleTypeDMABuf     = 1
	sourceInStreamOrder  = 1
	contextSyncMemops    = 0x80
	captureRelaxed       = 2

	defaultStream stream = 1 // the legacy one, which the blocking copies use

	flushFromHost       = 1
	flushCurrentContext = 0
	scopeOwner          = 100 // of a flush, and of the ordering that makes one needless

	errorNoDevice result = 100
)

type (
	result  int32
	context uintptr
	stream  uintptr

	// ipcHandle is passed by value.
	ipcHandle struct{ opaque [64]byte }

	copyAttributes struct {
		sourceOrder int32
		_           [5]int32 // two locations and flags
	}
)

// api is the driver's functions.
type api struct {
	init         func(flags uint32) result
	version      func(version *int32) result
	errorName    func(r result, name **byte) result
	deviceCount  func(count *int32) result
	device       func(device *int32, index int32) result
	deviceName   func(name *byte, size, device int32) result
	deviceBusID  func(id *byte, size, device int32) result
	deviceMemory func(size *uint64, device int32) result
	attribute    func(value *int32, attribute, device int32) result

	retainContext   func(c *context, device int32) result
	pushContext     func(c context) result
	popContext      func(c *context) result
	contextFlags    func(flags *uint32) result
	swapCaptureMode func(mode *int32) result
	createStream    func(s *stream, flags uint32) result
	destroyStream   func(s stream) result
	synchronize     func(s stream) result

	alloc          func(addr *uint64, size uint64) result
	free           func(addr uint64) result
	addressRange   func(base, size *uint64, addr uint64) result
	pointer        func(value *uint64, attribute int32, addr uint64) result
	setPointer     func(value *uint32, attribute int32, addr uint64) result
	hostRegister   func(p *byte, size uint64, flags uint32) result
	hostUnregister func(p *byte) result
	fill           func(addr uint64, value byte, size uint64, s stream) result
	copy           func(dst, src, size uint64, s stream) result

	getHandle   func(h *ipcHandle, base uint64) result
	openHandle  func(base *uint64, h ipcHandle, flags uint32) result
	closeHandle func(base uint64) result

	// These are nil in a driver that is too old for them.
	flush     func(target, scope int32) result
	dmaBuf    func(fd *int32, addr, size uint64, kind int32, flags uint64) result
	copyBatch func(dsts, srcs, sizes *uint64, count uint64, attributes *copyAttributes, starts *uint64, attributeCount uint64, s stream) result

	copyBatch12     func(dsts, srcs, sizes *uint64, count uint64, attributes *copyAttributes, starts *uint64, attributeCount uint64, failed *uint64, s stream) result
	setContextFlags func(flags uint32) result
}

// A symbol is a function as the library names it, and the first version that has it if not all do.
type symbol struct {
	name  string
	to    any // a pointer to a field of api, each of which has its own type
	since int32
}

func (a *api) symbols() []symbol {
	return []symbol{
		{"cuDriverGetVersion", &a.version, 0},
		{"cuInit", &a.init, 0},
		{"cuGetErrorName", &a.errorName, 0},
		{"cuDeviceGetCount", &a.deviceCount, 0},
		{"cuDeviceGet", &a.device, 0},
		{"cuDeviceGetName", &a.deviceName, 0},
		{"cuDeviceGetPCIBusId", &a.deviceBusID, 0},
		{"cuDeviceTotalMem_v2", &a.deviceMemory, 0},
		{"cuDeviceGetAttribute", &a.attribute, 0},
		{"cuDevicePrimaryCtxRetain", &a.retainContext, 0},
		{"cuCtxPushCurrent_v2", &a.pushContext, 0},
		{"cuCtxPopCurrent_v2", &a.popContext, 0},
		{"cuCtxGetFlags", &a.contextFlags, 0},
		{"cuThreadExchangeStreamCaptureMode", &a.swapCaptureMode, 0},
		{"cuStreamCreate", &a.createStream, 0},
		{"cuStreamDestroy_v2", &a.destroyStream, 0},
		{"cuStreamSynchronize", &a.synchronize, 0},
		{"cuMemAlloc_v2", &a.alloc, 0},
		{"cuMemFree_v2", &a.free, 0},
		{"cuMemGetAddressRange_v2", &a.addressRange, 0},
		{"cuPointerGetAttribute", &a.pointer, 0},
		{"cuPointerSetAttribute", &a.setPointer, 0},
		{"cuMemHostRegister_v2", &a.hostRegister, 0},
		{"cuMemHostUnregister", &a.hostUnregister, 0},
		{"cuMemsetD8Async", &a.fill, 0},
		{"cuMemcpyAsync", &a.copy, 0},
		{"cuIpcGetMemHandle", &a.getHandle, 0},
		{"cuIpcOpenMemHandle_v2", &a.openHandle, 0},
		{"cuIpcCloseMemHandle", &a.closeHandle, 0},
		{"cuFlushGPUDirectRDMAWrites", &a.flush, 11030},
		{"cuMemGetHandleForAddressRange", &a.dmaBuf, 11070},
		{"cuCtxSetFlags", &a.setContextFlags, 12010},
		{"cuMemcpyBatchAsync", &a.copyBatch12, 12080},
		{"cuMemcpyBatchAsync_v2", &a.copyBatch, 13000},
	}
}

// cu is filled by devices, and does not change afterwards.
var cu api

var devices = sync.OnceValues(func() ([]*Device, error) {
	if err := cu.load(); err != nil {
		return nil, fmt.Errorf("no NVIDIA driver (%w): %w", err, errors.ErrUnsupported)
	}
	switch r := cu.init(0); {
	case r == errorNoDevice:
		return nil, fmt.Errorf("the NVIDIA driver finds no GPU that this process may use: %w", errors.ErrUnsupported)
	case r != 0:
		return nil, fmt.Errorf("the NVIDIA driver does not start (%w): %w", r.of("cuInit"), errors.ErrUnsupported)
	}
	return listDevices()
})

// of returns the error of a call, or nil.
func (r result) of(call string) error {
	if r == 0 {
		return nil
	}
	var name *byte
	if cu.errorName(r, &name) != 0 {
		return fmt.Errorf("%s: error %d", call, r)
	}
	return fmt.Errorf("%s: %s", call, text(name))
}
