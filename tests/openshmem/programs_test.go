//go:build openshmem && linux

package openshmem_test

import (
	"fmt"
	"regexp"
	"testing"
)

func TestPrograms(t *testing.T) {
	for _, p := range [][]string{
		{"access.c"}, {"collectives.c"}, {"process.c", "-O2"}, {"concurrency.c", "-O2"},
		{"old.c", "-std=c89", "-pedantic", "-no-pie"}, {"objects.cpp", "-pedantic"},
	} {
		for _, l := range []layout{shm, tcp, mixed} {
			t.Run(p[0]+"/"+l.name, func(t *testing.T) { l.pass(t, compile(t, p[0], p[1:]...)) })
		}
	}
}

func TestProgramWithoutALauncherIsAJobOfOne(t *testing.T) {
	contains(t, succeed(t, compile(t, "access.c")), "PE 0 passed")
}

func TestProgramUnderAddressSanitizer(t *testing.T) {
	contains(t, succeed(t, shm.command(compile(t, "hello.c", "-fsanitize=address"))...), "PE 0 of 4 heard from PE 3")
}

func TestGlobalExitFlushesEveryPE(t *testing.T) {
	for _, l := range []layout{shm, tcp} {
		for _, want := range []int{0, 7} {
			out, status := run(l.command(compile(t, "endings.c"), "global-exit", fmt.Sprint(want))...)
			l.fromEach(t, out, "PE %d has buffered this\n")
			l.fromEach(t, out, "PE %d ran its handler\n")
			if status != want || regexp.MustCompile("lost").MatchString(out) {
				t.Errorf("on %s: status %d, want %d\n%s", l.name, status, want, out)
			}
		}
	}
}

// ended runs a case of endings.c, which must fail with a message that matches each pattern.
func ended(t *testing.T, l layout, wantStatus int, args []string, patterns ...string) {
	t.Helper()
	out, status := run(l.command(append([]string{compile(t, "endings.c")}, args...)...)...)
	if status != wantStatus {
		t.Errorf("status %d, want %d\n%s", status, wantStatus, out)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(out) {
			t.Errorf("no line like %q in:\n%s", pattern, out)
		}
	}
}

// The PEs that have done no wrong end by themselves, whatever they are doing.
var survivors = []string{`\w+: PE 0: lost rank 1`, `\w+: PE 2: lost rank 1`, `\w+: PE 3: lost rank 1`}

func TestDeathOfAPEEndsTheOthers(t *testing.T) {
	for _, l := range []layout{shm, tcp} {
		for _, c := range []struct {
			args   []string
			status int
		}{{[]string{"kill"}, 137}, {[]string{"crash"}, 139}, {[]string{"exit", "3"}, 3}} {
			t.Run(l.name+"/"+c.args[0], func(t *testing.T) { ended(t, l, c.status, c.args, survivors...) })
		}
	}
	t.Run("without finalizing", func(t *testing.T) {
		t.Parallel()
		ended(t, shm, 1, []string{"exit", "0"}, `\w+: PE 2: lost rank 1: it exited without calling shmem_finalize`)
	})
}

func TestMisuseNamesTheRoutineThePEAndTheCause(t *testing.T) {
	for how, message := range map[string]string{
		"stack":           `shmem_long_p: PE 1: address \w+ is not symmetric`,
		"malloc":          `shmem_getmem: PE 1: address \w+ is not symmetric`,
		"wait":            `shmem_long_wait_until: PE 1: address \w+ is not symmetric`,
		"overrun":         `shmem_long_put: PE 1: .* run past the end of symmetric memory`,
		"rank":            `shmem_long_atomic_inc: PE 1: PE 4 is out of range for a job of 4 PEs`,
		"negative-rank":   `shmem_ctx_long_g: PE 1: PE -1 is out of range`,
		"misaligned":      `shmem_int_atomic_add: PE 1: address \w+ is not aligned to 4 bytes`,
		"null":            `shmem_putmem: PE 1: the local buffer of 8 bytes is a null pointer`,
		"stride":          `shmem_long_ibput: PE 1: a stride of 1 is less than the block of 2`,
		"comparison":      `shmem_long_test: PE 1: 77 is not one of the SHMEM_CMP_`,
		"signal":          `shmem_putmem_signal: PE 1: 77 is neither SHMEM_SIGNAL_SET`,
		"context":         `shmem_ctx_long_p: PE 1: the context has been destroyed`,
		"invalid-context": `shmem_ctx_long_p: PE 1: the context is SHMEM_CTX_INVALID`,
		"free":            `shmem_free: PE 1: address \w+ is not a block of the symmetric heap`,
		"root":            `shmem_long_broadcast: PE 1: the root, PE 4, is out of range`,
		"active-set":      `shmem_barrier: PE 1: it is not in the active set`,
		"relock":          `shmem_set_lock: PE 1: it already holds the lock`,
		"unlock":          `shmem_clear_lock: PE 1: it does not hold the lock`,
	} {
		t.Run(how, func(t *testing.T) { ended(t, shm, 1, []string{how}, append(survivors, message)...) })
	}
	for _, l := range []layout{shm, tcp} {
		for how, message := range map[string]string{
			"rank":  `shmem_long_atomic_inc: PE 1: PE 4 is out of range`,
			"early": `shmem_barrier_all: called before shmem_init`,
			"late":  `shmem_long_p: PE \d: called after shmem_finalize`,
			"sizes": `shmem_malloc: PE \d: the PEs disagree`,
			"calls": `shmem_\w+: PE \d: the PEs disagree`,
		} {
			t.Run(l.name+"/"+how, func(t *testing.T) { ended(t, l, 1, []string{how}, message) })
		}
	}
}

func TestPEOutlivesTheOthersAfterFinalizing(t *testing.T) {
	shm.pass(t, compile(t, "endings.c"), "outlive")
	tcp.pass(t, compile(t, "endings.c"), "outlive")
}

func TestVariablesOfTheSpecification(t *testing.T) {
	endings := compile(t, "endings.c")
	shm.pass(t, "env", "SHMEM_SYMMETRIC_SIZE=3.1M", "SMA_SYMMETRIC_SIZE=1G", endings, "fixed-heap")
	tcp.pass(t, "env", "SMA_SYMMETRIC_SIZE=3072kb", endings, "fixed-heap")
	for _, bad := range []string{"lots", "-1", "5x", ".", ""} {
		t.Setenv("SHMEM_SYMMETRIC_SIZE", bad)
		ended(t, shm, 1, []string{"outlive"}, `shmem_init: PE \d: SHMEM_SYMMETRIC_SIZE=`+bad+` is not a size`)
	}
	out := succeed(t, tool("oshrun"), "-np", "2", "-x", "SHMEM_SYMMETRIC_SIZE=1m", "-x", "SHMEM_INFO=1", "-x", "SHMEM_DEBUG=1", compile(t, "hello.c"))
	for _, want := range []string{"Weft, OpenSHMEM 1.6", "(now: 1m)", "shmem_init: PE 1: "} {
		contains(t, out, want)
	}
}
