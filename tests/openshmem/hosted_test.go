//go:build openshmem && linux

package openshmem_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

var pair = layout{"pair", 2, ":"}

func TestStoresOfOtherThreadsDuringInitAreKept(t *testing.T) {
	pair.pass(t, compile(t, "hosted.c"), "thread")
	pair.pass(t, compile(t, "hosted.c"), "thread-after-closing")
}

func TestSignalHandlersHaveALargeStack(t *testing.T) {
	shm.pass(t, compile(t, "hosted.c"), "large-handlers")
	tcp.pass(t, compile(t, "hosted.c"), "large-handlers")
}

func TestGlobalExitInASignalHandler(t *testing.T) {
	for _, l := range []layout{shm, tcp} {
		for _, doing := range []string{"computing", "waiting", "communicating"} {
			out, status := run(l.command(compile(t, "hosted.c"), "exit-in-handler", doing)...)
			l.fromEach(t, out, "PE %d has buffered this\n")
			if status != 7 || strings.Contains(out, "lost") {
				t.Errorf("%s on %s: status %d, want 7\n%.2000s", doing, l.name, status, out)
			}
		}
	}
}

func TestPEAtABreakpointIsWaitedFor(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("a child may need to be root to trace its parent")
	}
	t.Setenv("WEFT_PEER_TIMEOUT", "500ms")
	shm.pass(t, compile(t, "hosted.c"), "breakpoint")
	tcp.pass(t, compile(t, "hosted.c"), "breakpoint")
}

func TestProgramUnderValgrind(t *testing.T) {
	valgrind := rig.NeedTool(t, "valgrind")
	pair.pass(t, valgrind, "-q", "--tool=none", compile(t, "hosted.c"), "plain")
	memcheck := []string{valgrind, "-q", "--error-exitcode=9", "--suppressions=" + filepath.Join(prefix, "share/weft/valgrind.supp")}
	pair.pass(t, append(memcheck, compile(t, "hosted.c"), "plain")...)
	layout{"alone", 1, ":"}.pass(t, append(memcheck, compile(t, "stale-stacks.c"))...)
}

func TestProgramWithLittleAddressSpace(t *testing.T) {
	layout{"limited", 2, "ulimit -v 2000000"}.pass(t, compile(t, "hosted.c"), "fill-heap")
}

func TestHeapSizesAsPeopleTypeThem(t *testing.T) {
	for _, size := range []string{`"3M"`, " 3 MB ", "3,072k", "3,145,728", "3145728B"} {
		pair.pass(t, "env", "SHMEM_SYMMETRIC_SIZE="+size, compile(t, "endings.c"), "fixed-heap")
	}
}

func TestWrapperCompilesHeadersAndThreads(t *testing.T) {
	for name, text := range map[string]string{
		"all.hpp":   "#include <shmem.h>\n",
		"threads.c": "#include <stdio.h>\nint main(void) { flockfile(stdout); }\n",
	} {
		if err := os.WriteFile(filepath.Join(scratch, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	succeed(t, weft, "c++", "all.hpp", "-o", "all.hpp.gch")
	succeed(t, tool("oshcc"), "-x", "c-header", "-I", "somewhere", source("hello.c"), "-o", "hello.gch")
	succeed(t, tool("oshcc"), "-std=c99", "-Wall", "-Werror", "-c", "threads.c")

	t.Setenv("PATH", tool("")+":"+os.Getenv("PATH"))
	succeed(t, "env", "OSHMEM_CC=oshcc", "timeout", "60", "oshcc", source("hello.c"), "-o", "wrapped")
	contains(t, succeed(t, "./wrapped"), "PE 0 of 1")
}
