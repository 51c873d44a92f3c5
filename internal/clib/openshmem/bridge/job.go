//go:build cgo && linux

// Package bridge is the Go side of the OpenSHMEM library: package shmem behind the
// functions of bridge.h. It is part of the Go half, which shmem_init loads.
package bridge

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"os"
	"runtime/cgo"
	"strings"
	"time"
	"unsafe" // everything that C passes is a pointer and a length

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/clib/openshmem/hook"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/shmem"
	_ "github.com/weft-hpc/weft/shmem/pmix" // C programs start under mpirun without asking
)

// A process joins one job, and stays in it until it exits.
var (
	pe  *shmem.PE
	job hook.Job
)

const (
	// A thread that is inside the library when the job ends has this long to
	// notice. It can name its routine, and can exit without racing the program.
	noticeTime = 100 * time.Millisecond

	// leaveTime bounds the wait for the launcher and the other PEs at exit.
	leaveTime = 2 * time.Second

	// exitTime bounds the program's exit handlers, which may wait for a thread
	// that the end of the job has stopped.
	exitTime = 10 * time.Second
)

// explain returns an error's text for C, without the name of the Go call.
func explain(err error) *C.char {
	if err == nil {
		return nil
	}
	if cause := errors.Unwrap(err); cause != nil && strings.HasPrefix(err.Error(), "shmem: ") {
		err = cause
	}
	return C.CString(err.Error())
}

func bytesAt(p unsafe.Pointer, n C.size_t) []byte { return unsafe.Slice((*byte)(p), n) }

// any is what a cgo.Handle holds.
func handleOf(v any) C.handle { return C.handle(cgo.NewHandle(v)) }

//export bridge_join
func bridge_join(environment **C.char, onEnd *C.listener, place *C.struct_place) *C.char {
	adopt(environment)
	var err error
	if pe, err = shmem.Init(context.Background(), weft.Config{}); err != nil {
		return explain(err)
	}
	job = hook.JobOf(pe)
	alarm, err := openAlarm()
	if err != nil {
		return explain(err)
	}
	*place = C.struct_place{
		rank: C.int(pe.Rank()), size: C.int(pe.Size()), world: handleOf(pe.World()), host: handleOf(pe.Host()),
		device_atomics: C.bool(job.DeviceAtomics()), per_core: C.int(job.PerCore()), spins: C.bool(job.Spins()), alarm: C.int(alarm),
	}
	context.AfterFunc(job.Context(), func() {
		time.Sleep(noticeTime)
		C.call_listener(onEnd, explain(context.Cause(job.Context())))
	})
	return nil
}

// openAlarm returns a descriptor to which C can write a reason for failing the job, when it cannot call Go.
func openAlarm() (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return 0, os.NewSyscallError("pipe", err)
	}
	go func() {
		why := make([]byte, 256)
		if n, _ := os.NewFile(uintptr(ends[0]), "alarm").Read(why); n > 0 {
			job.Fail(string(why[:n]))
		}
	}()
	return ends[1], nil
}

// adopt gives Go the variables that the program has set since it started.
func adopt(environment **C.char) {
	changed := map[string]string{}
	for p := environment; p != nil && *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(p))) {
		if name, value, _ := strings.Cut(C.GoString(*p), "="); os.Getenv(name) != value {
			changed[name] = value
		}
	}
	for name, value := range changed {
		_ = os.Setenv(name, value) // A name that Go refuses is not one of weft's.
	}
}

//export bridge_fail
func bridge_fail(why *C.char, afterMillis C.int) {
	if text := C.GoString(why); afterMillis == 0 {
		job.Fail(text)
	} else {
		time.AfterFunc(time.Duration(afterMillis)*time.Millisecond, func() { job.Fail(text) })
	}
}

//export bridge_limit_exit
func bridge_limit_exit(status C.int) { time.AfterFunc(exitTime, func() { os.Exit(int(status)) }) }

//export bridge_leave
func bridge_leave(together C.bool) {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	job.Leave(ctx, bool(together))
}

//export bridge_poll
func bridge_poll() { job.Poll() }

//export bridge_move
func bridge_move() { poll.MoveThread() }
