//go:build cuda && linux

// Package gpu tests package cuda against a stand-in for the driver, which it
// builds from testdata. With WEFTTEST_CUDA=driver it uses the installed one, and
// skips what needs to look inside.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var onStandIn = os.Getenv("WEFTTEST_CUDA") != "driver"

// builtVariable tells children where the stand-in is.
const builtVariable = "WEFTTEST_CUDA_BUILT"

func TestMain(m *testing.M) {
	if err := loadStandIn(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	rig.Main(m)
}

// loadStandIn makes it the library that anybody gets who asks for libcuda.so.1.
func loadStandIn() error {
	if !onStandIn || os.Getenv(builtVariable) == "none" {
		return nil
	}
	if os.Getenv(builtVariable) == "" {
		if err := buildStandIn(); err != nil {
			return err
		}
	}
	_, err := purego.Dlopen(filepath.Join(os.Getenv(builtVariable), "libcuda.so.1"), purego.RTLD_NOW)
	return err
}

func buildStandIn() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	include := cmp.Or(os.Getenv("WEFTTEST_CUDA_INCLUDE"), filepath.Join(cache, "weft/cuda/targets/x86_64-linux/include"))
	dir := filepath.Join(cache, "weft/cuda-stand-in")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	built := filepath.Join(dir, fmt.Sprint(os.Getpid()))
	out, err := exec.Command("gcc", "-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-Wl,-soname,libcuda.so.1",
		"-I", include, "-o", built, "testdata/standin.c").CombinedOutput()
	if err != nil {
		return fmt.Errorf("the stand-in needs gcc and cuda.h, which .ci/steps/gpu installs: %w\n%s", err, out)
	}
	return errors.Join(os.Rename(built, filepath.Join(dir, "libcuda.so.1")), os.Setenv(builtVariable, dir))
}

func needStandIn(t *testing.T) {
	t.Helper()
	if !onStandIn {
		t.Skip("needs the stand-in")
	}
}

// A figure is a field of the stand-in's state.
type figure int32

const (
	holdCalls figure = iota
	holdCopies
	failCopies
	holdCloses
	capturing
	held
	queued
	copyCalls
	deviceBytes
	opens
	imports
	freedWhileImported
	flushes
	allocations
	spoiledCaptures
)

func (f figure) get() int  { return driver().get(f) }
func (f figure) set(n int) { driver().set(f, n) }

// await waits until the figure is such.
func (f figure) await(t testbed.T, such func(int) bool) {
	t.Helper()
	if !rig.Eventually(testbed.Patience, func() bool { return such(f.get()) }) {
		t.Fatalf("figure %d of the stand-in stays at %d", f, f.get())
	}
}

func none(n int) bool { return n == 0 }
func some(n int) bool { return n > 0 }

// functions are how the tests play another library. They share no code with weft's.
type functions struct {
	retain      func(context *uintptr, device int32) int32
	push        func(context uintptr) int32
	pop         func(context *uintptr) int32
	synchronize func() int32
	alloc       func(addr *uintptr, size int) int32
	managed     func(addr *uintptr, size int, flags uint32) int32
	free        func(addr uintptr) int32
	write       func(dst uintptr, src []byte, size int) int32
	read        func(dst []byte, src uintptr, size int) int32

	reserve   func(addr *uintptr, size, alignment int, wish uintptr, flags uint64) int32
	unreserve func(addr uintptr, size int) int32
	create    func(handle *uint64, size int, properties *[8]int32, flags uint64) int32
	release   func(handle uint64) int32
	mapTo     func(addr uintptr, size, offset int, handle, flags uint64) int32
	allow     func(addr uintptr, size int, access *[3]int32, count int) int32
	unmap     func(addr uintptr, size int) int32

	get   func(figure) int
	set   func(figure, int)
	bytes func(addr uint64) *byte
}

var driver = sync.OnceValue(func() *functions {
	if _, err := cuda.Devices(); err != nil {
		panic(err)
	}
	library, _ := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW) // as Devices just has
	f := new(functions)
	for name, to := range map[string]any{ // each has its own type
		"cuDevicePrimaryCtxRetain": &f.retain, "cuCtxPushCurrent_v2": &f.push, "cuCtxPopCurrent_v2": &f.pop,
		"cuCtxSynchronize": &f.synchronize, "cuMemAlloc_v2": &f.alloc, "cuMemAllocManaged": &f.managed,
		"cuMemFree_v2": &f.free, "cuMemcpyHtoD_v2": &f.write, "cuMemcpyDtoH_v2": &f.read,
		"cuMemAddressReserve": &f.reserve, "cuMemAddressFree": &f.unreserve, "cuMemCreate": &f.create,
		"cuMemRelease": &f.release, "cuMemMap": &f.mapTo, "cuMemSetAccess": &f.allow, "cuMemUnmap": &f.unmap,
	} {
		purego.RegisterLibFunc(to, library, name)
	}
	if onStandIn {
		purego.RegisterLibFunc(&f.get, library, "standin_get")
		purego.RegisterLibFunc(&f.set, library, "standin_set")
		purego.RegisterLibFunc(&f.bytes, library, "standin_bytes")
	}
	return f
})

// on makes calls in a device's context, and fails the test if they return an error.
func on(t testbed.T, device int, calls func(*functions) int32) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var context uintptr
	f := driver()
	if r := cmp.Or(f.retain(&context, int32(device)), f.push(context), calls(f), f.pop(&context)); r != 0 {
		t.Fatalf("the driver returned %d", r)
	}
}

const block = 2 << 20

func foreignAlloc(t testbed.T, device, size int) (addr uintptr, free func()) {
	on(t, device, func(f *functions) int32 { return f.alloc(&addr, size) })
	return addr, func() { on(t, device, func(f *functions) int32 { return f.free(addr) }) }
}

// virtualAlloc maps so many blocks on device 0, one by one, into a range that has room for another.
func virtualAlloc(t testbed.T, blocks int) (addr uintptr, free func()) {
	const pinned, onDevice, readWrite = 1, 1, 3
	on(t, 0, func(f *functions) int32 {
		r := f.reserve(&addr, (blocks+1)*block, 0, 0, 0)
		for i := range uintptr(blocks) {
			var handle uint64
			r = cmp.Or(r, f.create(&handle, block, &[8]int32{pinned, 0, onDevice}, 0))
			r = cmp.Or(r, f.mapTo(addr+i*block, block, 0, handle, 0), f.release(handle), f.allow(addr+i*block, block, &[3]int32{onDevice, 0, readWrite}, 1))
		}
		return r
	})
	return addr, func() {
		on(t, 0, func(f *functions) (r int32) {
			for i := range uintptr(blocks) {
				r = cmp.Or(r, f.unmap(addr+i*block, block))
			}
			return cmp.Or(r, f.unreserve(addr, (blocks+1)*block))
		})
	}
}
