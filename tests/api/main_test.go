// Package api_test holds package weft to its documentation, on every transport
// and through the public API alone.
package api_test

import (
	"context"
	"encoding/binary"
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var long = flag.Bool("long", false, "run the long forms, one of which needs 5 GiB of memory")

func TestMain(m *testing.M) { rig.Main(m) }

type (
	side      = testbed.Side
	transport = testbed.Transport
)

var (
	check = testbed.Check
	want  = testbed.Want
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// large is too much for any eager protocol: its send waits for a receive.
	large = 2*mib + 3

	// glance is how long a test watches for what must not happen.
	glance = 10 * time.Millisecond

	// tagControl carries a test's own bookkeeping.
	tagControl weft.Tag = 1 << 62
)

// sizeClasses has a length for each kind of protocol.
var sizeClasses = []int{0, 8, 3000, 100 * kib, large}

var anyMessage = weft.Match{Ignore: weft.AnyTag}

// ended is a context that has been cancelled.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// within calls f with a context that ends after d.
func within(d time.Duration, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return f(ctx)
}

// errOf drops the result that comes with an error.
func errOf[T any](_ T, err error) error { return err }

func equal[T comparable](t testbed.T, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// wantError fails the test unless err is an error other than the test's own deadline.
func wantError(s side, what string, err error) {
	if err == nil || s.Ctx.Err() != nil {
		s.T.Helper()
		s.T.Fatalf("%s gave %v, want a refusal", what, err)
	}
}

// wantMention fails the test unless the text of err has all the words.
func wantMention(t testbed.T, err error, words ...string) {
	for _, word := range words {
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), word) {
			t.Helper()
			t.Fatalf("error %q does not mention %q", err, word)
		}
	}
}

// wantPending fails the test if a request of a has completed by the time that b
// has answered all that a started. A transfer that began by mistake may take
// several exchanges, so more than any test's message holds passes each way first.
func wantPending(a, b side, reqs ...weft.Request) {
	a.T.Helper()
	data, buf := make([]byte, large), make([]byte, large)
	for _, way := range [][2]side{{a, b}, {b, a}} {
		sent := way[0].E.StartSend(tagControl, weft.Bytes(data), weft.Sync)
		check(a.T, errOf(way[1].E.Recv(a.Ctx, tagControl, buf)))
		a.Wait(sent)
	}
	for i, r := range reqs {
		if r.Ready() {
			a.T.Fatalf("request %d is ready too soon: %v", i, errOf(r.Wait(ended)))
		}
	}
}

func eventually(t testbed.T, what string, ok func() bool) {
	if !rig.Eventually(testbed.Patience, ok) {
		t.Helper()
		t.Fatalf("%s: not within %v", what, testbed.Patience)
	}
}

// background runs f in a goroutine, and returns a function that waits for its error.
func background(s side, f func() error) (wait func() error) {
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = f()
	}()
	return func() error {
		s.T.Helper()
		s.Await(done)
		return err
	}
}

// from matches one tag of the side's endpoint.
func from(s side, tag weft.Tag) weft.Match { return weft.Match{Tag: tag, From: s.E} }

// startPattern starts to send a Pattern.
func startPattern(s side, tag weft.Tag, size, seed int, flags ...weft.Flag) weft.Request {
	return s.E.StartSend(tag, weft.Bytes(testbed.Pattern(size, seed)), flags...)
}

// settle returns once b has seen all that a has started.
func settle(a, b side) {
	a.T.Helper()
	r := a.E.StartSend(tagControl, weft.Bytes(nil))
	b.Recv(tagControl)
	a.Wait(r)
}

// exercise fails the test unless small and large messages pass both ways.
func exercise(a, b side) {
	a.T.Helper()
	for _, size := range []int{5, 300 * kib} {
		there, back := startPattern(a, tagControl, size, 1), startPattern(b, tagControl, size, 2)
		b.Expect(tagControl, size, 1)
		a.Expect(tagControl, size, 2)
		check(a.T, weft.WaitAll(a.Ctx, there, back))
	}
}

// forEachPath runs f on every link, and on shared memory in a container that
// forbids copies between processes. It gives f the means to start a role there.
func forEachPath(t *testing.T, f func(t *testing.T, tr transport, start starter)) {
	run := func(deny ...string) func(*testing.T, transport) {
		return func(t *testing.T, tr transport) {
			f(t, tr, func(r testbed.Role, args ...any) (side, *rig.Child) {
				o := testbed.Args(args...)
				o.Deny = deny
				return testbed.Listen(t, tr).Spawn(r, o)
			})
		}
	}
	testbed.ForEachLink(t, run())
	t.Run("confined", func(t *testing.T) {
		testbed.ForEach(t, []transport{testbed.Shm}, run("process_vm_readv", "process_vm_writev"))
	})
}

type starter func(r testbed.Role, args ...any) (side, *rig.Child)

// forEachRegion runs f for each transport and each way to come by a region.
func forEachRegion(t *testing.T, f func(*testing.T, transport, testbed.Memory)) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, m testbed.Memory) { f(t, tr, m) })
	})
}

// many is for counts that strain the engine rather than a link, and so are
// needed in full on only one.
func many(tr transport, n int) int {
	if *long || tr.Name == testbed.Shm.Name && !rig.Race {
		return n
	}
	return tr.Scale(n / 10)
}

func word(v int) []byte { return binary.NativeEndian.AppendUint64(nil, uint64(v)) }

func wordAt(b []byte) int { return int(binary.NativeEndian.Uint64(b)) }
