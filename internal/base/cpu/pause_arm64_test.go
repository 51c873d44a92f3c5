package cpu

import (
	"reflect"
	"runtime"
	"strings"
	"testing"
	"unsafe" // to read this program's own instructions
)

// YIELD is a hint that takes no time on most cores, and an emulator cannot show
// the time that anything takes. So this looks at what Pause executes.
func TestPauseEmptiesThePipeline(t *testing.T) {
	const isb, reach = 0xd5033fdf, 64 << 10
	wrapper := reflect.ValueOf(Pause).UnsafePointer() // The assembly lies near it.
	for offset := -reach; offset < reach; offset += 4 {
		at := unsafe.Add(wrapper, offset)
		f := runtime.FuncForPC(uintptr(at))
		if f == nil || !strings.HasSuffix(f.Name(), "/cpu.Pause") {
			continue
		}
		if file, _ := f.FileLine(uintptr(at)); strings.HasSuffix(file, ".s") && *(*uint32)(at) == isb {
			return
		}
	}
	t.Error("Pause has no ISB")
}
