package api_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// fileOffset is where a test's bytes lie in their file, which is not at the start of a page.
const fileOffset = 1001

// fileSizes has a length for each way that a file moves: read at once, in one piece and in several ranges.
func fileSizes(tr transport) []int {
	return []int{0, 1, 3000, 100 * kib, 256*kib + 1, mib + 1, max(tr.Scale(14*mib), 5*mib) + 3}
}

func fileOf(t *testing.T, data []byte) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "data"))
	check(t, err)
	t.Cleanup(func() { _ = f.Close() }) // The test may have closed it.
	check(t, errOf(f.WriteAt(data, fileOffset)))
	return f
}

func inFile(f *os.File, size int) weft.Buffer { return weft.File(f, fileOffset, size) }

// wantFile fails the test unless f holds just that, and has not been moved.
func wantFile(t *testing.T, f *os.File, data []byte) {
	t.Helper()
	got, err := io.ReadAll(f)
	check(t, err)
	if len(data) > 0 && (len(got) != fileOffset+len(data) || !bytes.Equal(got[fileOffset:], data)) {
		t.Fatalf("the file has %d bytes, or not the %d that were sent", len(got)-fileOffset, len(data))
	}
}

func TestFilesInMessages(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range fileSizes(tr) {
			data := testbed.Pattern(size, 1)
			source := fileOf(t, data)
			sent := a.E.StartSend(1, inFile(source, size))
			b.Expect(1, size, 1)
			equal(t, "the length sent", a.Wait(sent).Len, size)
			for _, from := range []weft.Buffer{weft.Bytes(data), inFile(source, size)} {
				early, late := fileOf(t, nil), fileOf(t, nil)
				first := b.W.StartRecv(weft.Match{Tag: 1}, inFile(early, size+5))
				sends := []weft.Request{a.E.StartSend(1, from), a.E.StartSend(2, from, weft.Sync)}
				settle(a, b)
				b.Wait(b.W.StartRecv(weft.Match{Tag: 2}, inFile(late, size)))
				equal(t, "the length received", b.Wait(first).Len, size)
				check(t, weft.WaitAll(a.Ctx, sends...))
				wantFile(t, early, data)
				wantFile(t, late, data)
			}
			if size > 1 {
				short := fileOf(t, nil)
				sent = a.E.StartSend(1, inFile(source, size))
				want(t, errOf(b.W.StartRecv(weft.Match{Tag: 1}, inFile(short, size/2)).Wait(b.Ctx)), weft.ErrTruncated)
				a.Wait(sent)
				wantFile(t, short, data[:size/2])
			}
			wantFile(t, source, data)
		}
	})
}

func TestFilesInCalls(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range fileSizes(tr) {
			data, stored, answer := testbed.Pattern(size, 1), fileOf(t, nil), fileOf(t, nil)
			b.W.Handle(1, func(m *weft.Message) {
				if _, err := m.StartRecv(inFile(stored, size)).Wait(b.Ctx); err == nil {
					_, _ = m.StartReply(inFile(stored, size)).Wait(b.Ctx) // The caller sees what became of it.
				}
			})
			a.Wait(a.E.StartCall(1, nil, inFile(fileOf(t, data), size), inFile(answer, size)))
			wantFile(t, answer, data)
		}
	})
}

func TestFilesInPutsAndGets(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		for _, size := range fileSizes(tr) {
			data, region := testbed.Pattern(size, 1), b.Region(memory, 8+size, weft.RemoteAll)
			source, remote := inFile(fileOf(t, data), size), a.Open(region.Key())
			put := remote.StartPut(8, source)
			a.E.Fence()
			a.Send(1, nil)
			b.Recv(1)
			testbed.CheckPattern(t, region.Bytes()[8:], 1)
			a.Wait(put)
			whole := fileOf(t, nil)
			a.Wait(remote.StartGet(8, inFile(whole, size)))
			wantFile(t, whole, data)

			swapped := []weft.Span{{Off: size / 3, Len: size - size/3}, {Len: size / 3}}
			a.Wait(remote.StartPutSpans(swapped, source, nil))
			listed := fileOf(t, nil)
			a.Wait(remote.StartGetSpans(swapped, inFile(listed, size), nil))
			wantFile(t, listed, data)
			check(t, region.Close())
		}
	})
}

// More transfers than an endpoint has room for take turns, and messages that nobody receives hold none of them up.
func TestManyFilesAtOnce(t *testing.T) {
	const count, size = 24, mib + 300*kib
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		data := testbed.Pattern(size, 1)
		source, target := inFile(fileOf(t, data), size), fileOf(t, nil)
		remote := b.Open(a.Register(data, weft.RemoteRead).Key())
		var unwanted, sends, arrivals []weft.Request
		for i := range count {
			unwanted, sends = append(unwanted, a.E.StartSend(2, source)), append(sends, a.E.StartSend(1, source))
			arrivals = append(arrivals, b.W.StartRecv(weft.Match{Tag: 1}, weft.File(target, int64(fileOffset+2*i*size), size)),
				remote.StartGet(0, weft.File(target, int64(fileOffset+(2*i+1)*size), size)))
		}
		check(t, weft.WaitAll(b.Ctx, arrivals...))
		check(t, weft.WaitAll(a.Ctx, sends...))
		want(t, weft.WaitAll(ended, unwanted...), context.Canceled)
		wantFile(t, target, bytes.Repeat(data, 2*count))
	})
}

func TestFileErrorsFailOneOperation(t *testing.T) {
	rig.NeedLinux(t)
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		check(t, err)
		defer full.Close()
		closed := fileOf(t, nil)
		check(t, closed.Close())
		for _, size := range []int{2, 100 * kib, large} {
			remote := a.Open(b.Alloc(size, weft.RemoteAll).Key())
			for _, c := range []struct {
				f     *os.File
				cause error
			}{{fileOf(t, make([]byte, size-1)), io.ErrUnexpectedEOF}, {closed, os.ErrClosed}, {full, syscall.EBADF}} {
				want(t, errOf(remote.StartPut(0, inFile(c.f, size)).Wait(a.Ctx)), c.cause)
				received := b.W.StartRecv(from(b, 1), weft.Bytes(make([]byte, size)))
				want(t, errOf(a.E.StartSend(1, inFile(c.f, size)).Wait(a.Ctx)), c.cause)
				settle(a, b)
				want(t, errOf(received.Wait(ended)), weft.ErrCanceled, context.Canceled)
			}
			want(t, errOf(remote.StartGet(0, inFile(full, size)).Wait(a.Ctx)), syscall.ENOSPC)
			sent := startPattern(b, 1, size, 1)
			want(t, errOf(a.W.StartRecv(from(a, 1), inFile(full, size)).Wait(a.Ctx)), syscall.ENOSPC)
			want(t, errOf(sent.Wait(b.Ctx)), nil, weft.ErrCanceled)
		}
		for _, bad := range []weft.Buffer{weft.File(nil, 0, 1), weft.File(full, -1, 1), weft.File(full, 0, -1)} {
			wantMention(t, errOf(a.E.StartSend(1, bad).Wait(a.Ctx)), "invalid file layout")
		}
		exercise(a, b)
	})
}

// The system may still refer to the file's pages when a send is cancelled. Its receiver must not see them change.
func TestFileMayChangeOnceItsSendHasEnded(t *testing.T) {
	const size = 300 * kib
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		data, other, got := testbed.Pattern(size, 1), testbed.Poisoned(size), make([]byte, size)
		source, rng := fileOf(t, nil), testbed.Rand(1)
		for round := range weft.Tag(tr.Scale(200)) {
			check(t, errOf(source.WriteAt(data, fileOffset)))
			received := b.W.StartRecv(from(b, round), weft.Bytes(got))
			sent := a.E.StartSend(round, inFile(source, size))
			testbed.Pause(testbed.Spread(rng, glance/10))
			want(t, errOf(sent.Wait(ended)), nil, context.Canceled)
			check(t, errOf(source.WriteAt(other, fileOffset)))
			settle(a, b)
			if _, err := received.Wait(ended); err == nil {
				testbed.CheckPattern(t, got, 1)
			}
		}
	})
}

func TestEndpointEndsAmidFiles(t *testing.T) {
	const size = 6 * mib
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		source, target := fileOf(t, make([]byte, size)), fileOf(t, nil)
		rng := testbed.Rand(2)
		for range 5 {
			a, b := testbed.Pair(t, tr)
			var requests []weft.Request
			for range 10 {
				requests = append(requests, a.E.StartSend(1, inFile(source, size)), b.W.StartRecv(from(b, 1), inFile(target, size)))
			}
			testbed.Pause(testbed.Spread(rng, glance))
			a.E.Abort()
			for _, r := range requests {
				want(t, errOf(r.Wait(a.Ctx)), nil, weft.ErrClosed, weft.ErrPeerLost)
			}
		}
	})
}
