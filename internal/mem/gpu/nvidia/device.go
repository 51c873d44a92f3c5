package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unsafe" // the driver's strings end with a zero

	"github.com/weft-hpc/weft/internal/mem/gpu"
)

// A device keeps this many idle streams.
const keptStreams = 16

// A Device is a GPU. Weft works in its primary context, which other libraries
// share, and keeps that from its first use until the process ends.
type Device struct {
	gpu.Info
	handle  int32
	unified bool
	dmaBuf  bool

	mu      sync.Mutex
	context context
	streams []stream

	importing sync.Mutex
	imports   map[importKey]*opened
}

// Devices returns the GPUs that this process may use, or why there are none.
func Devices() ([]*Device, error) { return devices() }

// Numbered returns one of the Devices.
func Numbered(index int) (*Device, error) {
	all, err := devices()
	switch {
	case err != nil:
		return nil, err
	case index < 0 || index >= len(all):
		return nil, fmt.Errorf("there is no GPU %d: this process has %d, numbered from 0", index, len(all))
	case !all[index].unified:
		return nil, fmt.Errorf("GPU %d has no unified addressing: %w", index, errors.ErrUnsupported)
	}
	return all[index], nil
}

func listDevices() (all []*Device, err error) {
	var count int32
	if err := cu.deviceCount(&count).of("cuDeviceGetCount"); err != nil {
		return nil, err
	}
	for i := range min(count, gpu.MaxDevices) {
		d := &Device{imports: make(map[importKey]*opened)}
		if err := d.describe(i); err != nil {
			return nil, fmt.Errorf("GPU %d: %w", i, err)
		}
		all = append(all, d)
	}
	return all, nil
}

func (d *Device) describe(index int32) error {
	var (
		name, bus [256]byte
		size      uint64
	)
	err := cmp.Or(
		cu.device(&d.handle, index).of("cuDeviceGet"),
		cu.deviceName(&name[0], int32(len(name)-1), d.handle).of("cuDeviceGetName"),
		cu.deviceBusID(&bus[0], int32(len(bus)-1), d.handle).of("cuDeviceGetPCIBusId"),
		cu.deviceMemory(&size, d.handle).of("cuDeviceTotalMem"),
	)
	d.Info = gpu.Info{Index: int(index), Name: text(&name[0]), BusID: strings.ToLower(text(&bus[0])), Memory: int64(size)}
	d.unified = d.attribute(attributeUnifiedAddressing) != 0
	d.NeedsFlush = d.attribute(attributeWritesOrdering) < scopeOwner
	d.dmaBuf = cu.dmaBuf != nil && d.attribute(attributeDMABuf) != 0
	d.Direct = (d.dmaBuf || d.attribute(attributeGPUDirect) != 0) &&
		(!d.NeedsFlush || d.attribute(attributeFlushOptions)&flushFromHost != 0)
	return err
}

// attribute is zero if the driver is too old to know it.
func (d *Device) attribute(which int32) (value int32) {
	if cu.attribute(&value, which, d.handle) != 0 {
		return 0
	}
	return value
}

func text(p *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// within calls f with the device's context current. A context belongs to a thread,
// so the goroutine stays on its own, and leaves that as it found it.
//
// While any thread captures a graph, the driver fails most calls of the others and
// spoils the capture, unless they have said that they have no part in it.
func (d *Device) within(f func() error) error {
	c, err := d.primaryContext()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.pushContext(c).of("cuCtxPushCurrent"); err != nil {
		return err
	}
	defer cu.popContext(&c)
	mode := int32(captureRelaxed)
	if err := cu.swapCaptureMode(&mode).of("cuThreadExchangeStreamCaptureMode"); err != nil {
		return err
	}
	defer cu.swapCaptureMode(&mode)
	return f()
}

func (d *Device) primaryContext() (_ context, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.context == 0 {
		var c context
		if err = cu.retainContext(&c, d.handle).of("cuDevicePrimaryCtxRetain"); err == nil {
			d.context = c
		}
	}
	return d.context, err
}

// onStream has start queue work on a stream of its own, which waits for no kernel.
// It returns once that work has ended, even if only a part was queued.
func (d *Device) onStream(start func(stream) error) error {
	s := d.idleStream()
	if s == 0 {
		if err := cu.createStream(&s, streamNonBlocking).of("cuStreamCreate"); err != nil {
			return err
		}
	}
	err := cmp.Or(start(s), cu.synchronize(s).of("cuStreamSynchronize"))
	if !d.keepStream(s) {
		cu.destroyStream(s)
	}
	return err
}

func (d *Device) idleStream() (s stream) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.streams) - 1; last >= 0 {
		s, d.streams = d.streams[last], d.streams[:last]
	}
	return s
}

func (d *Device) keepStream(s stream) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.streams) == keptStreams {
		return false
	}
	d.streams = append(d.streams, s)
	return true
}

// Pin implements [gpu.Device]. The Go heap does not move, and unpin keeps b alive.
func (d *Device) Pin(b []byte) (unpin func(), err error) {
	err = d.within(func() error {
		return cu.hostRegister(&b[0], uint64(len(b)), hostRegisterPortable).of("cuMemHostRegister")
	})
	if err != nil {
		return nil, err
	}
	return func() {
		_ = d.within(func() error { return cu.hostUnregister(&b[0]).of("cuMemHostUnregister") }) // fails only with the context
	}, nil
}

// Flush implements [gpu.Device].
func (d *Device) Flush() error {
	return d.within(func() error { return cu.flush(flushCurrentContext, scopeOwner).of("cuFlushGPUDirectRDMAWrites") })
}
