package faults

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The sizes take each protocol: one frame, several, gathered and offered.
var faultSizes = []int{8, 1000, 6000, 40 << 10, 200 << 10, 3 << 20}

// mapFile maps a new file of size bytes, and then cuts it to keep.
func mapFile(t *testing.T, size, keep, protection int) []byte {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "mapped"))
	testbed.Check(t, err)
	defer f.Close()
	testbed.Check(t, f.Truncate(int64(size)))
	b, err := unix.Mmap(int(f.Fd()), 0, size, protection, unix.MAP_SHARED)
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, unix.Munmap(b)) })
	testbed.Check(t, f.Truncate(int64(keep)))
	return b
}

func readOnly(t *testing.T, size int) []byte { return mapFile(t, size, size, unix.PROT_READ) }

// truncated returns memory of which about the first half is left.
func truncated(t *testing.T, size int) []byte {
	return mapFile(t, size, size/2&^(os.Getpagesize()-1), unix.PROT_READ|unix.PROT_WRITE)
}

// withFaults runs f for each size on one pair, which must still work afterwards.
// The simulated NIC registers memory that a real one refuses.
func withFaults(t *testing.T, f func(t *testing.T, a, b testbed.Side, size int)) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range faultSizes {
			t.Log(size, "bytes")
			f(t, a, b, size)
			sent := a.E.StartSend(9, weft.Bytes(testbed.Pattern(size, 9)))
			b.Expect(9, size, 9)
			a.Wait(sent)
			a.Flush()
		}
	})
}

func result(s testbed.Side, r weft.Request) error {
	_, err := r.Wait(s.Ctx)
	return err
}

func wantRegionFault(t *testing.T, err error) {
	t.Helper()
	if testbed.Want(t, err, weft.ErrAccess); !strings.Contains(err.Error(), "faults") {
		t.Errorf("%q does not name the cause", err)
	}
}

func TestWritingToRegionThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		data := testbed.Pattern(size, 1)
		for _, memory := range [][]byte{readOnly(t, size), truncated(t, size)} {
			region := b.Register(memory, weft.RemoteAll)
			remote := a.Open(region.Key())
			testbed.Check(t, remote.Put(a.Ctx, 0, data))
			wantRegionFault(t, a.E.Flush(a.Ctx))
			testbed.Check(t, remote.Close())
			remote = a.Open(region.Key())
			wantRegionFault(t, result(a, remote.StartPut(0, weft.Bytes(data), weft.Sync)))
			_, err := weft.Fetch(a.Ctx, remote, size-8, weft.Add, uint64(1))
			wantRegionFault(t, err)
			testbed.Check(t, weft.Update(a.Ctx, remote, size-8, weft.Or, uint64(1)))
			wantRegionFault(t, a.E.Flush(a.Ctx))
			testbed.Check(t, remote.Close())
			testbed.Check(t, region.Close())
		}
	})
}

func TestOnlyThePutThatFaultsFails(t *testing.T) {
	const half = 4 << 20
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		memory := truncated(t, 2*half)
		remote, data := a.Open(b.Register(memory, weft.RemoteAll).Key()), weft.Bytes(testbed.Pattern(half, 1))
		bad, good := remote.StartPut(half, data, weft.Sync), remote.StartPut(0, data, weft.Sync)
		a.Wait(good)
		wantRegionFault(t, result(a, bad))
		testbed.CheckPattern(t, memory[:half], 1)
	})
}

func TestReadingRegionThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		remote := a.Open(b.Register(truncated(t, size), weft.RemoteAll).Key())
		wantRegionFault(t, remote.Get(a.Ctx, 0, make([]byte, size)))
		_, err := weft.Load[uint64](a.Ctx, remote, size-8)
		wantRegionFault(t, err)
		testbed.Check(t, a.Open(b.Register(readOnly(t, size), weft.RemoteAll).Key()).Get(a.Ctx, 0, make([]byte, size)))
	})
}

func layoutsOf(b []byte) []weft.Buffer {
	return []weft.Buffer{weft.Bytes(b), weft.Vector(b[:len(b)/2], b[len(b)/2:]), weft.Strided(b, 3, 4, len(b)/4)}
}

func TestReceiveBufferThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		for _, buf := range append(layoutsOf(readOnly(t, size)), layoutsOf(truncated(t, size))...) {
			for _, source := range [][]byte{make([]byte, size), a.Alloc(size, weft.RemoteRead).Bytes()} {
				received := b.W.StartRecv(weft.Match{Tag: 1}, buf)
				sent := a.E.StartSend(1, weft.Bytes(source))
				b.Await(received.Done()) // so that another goroutine polls
				testbed.Want(t, result(b, received), syscall.EFAULT)
				testbed.Want(t, result(a, sent), nil, weft.ErrCanceled)
			}
		}
	})
}

func TestSendBufferThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		for _, buf := range layoutsOf(truncated(t, size)) {
			flags := []weft.Flag{weft.Sync}
			if size > 4<<10 { // a shorter message is otherwise copied by the call itself
				flags = append(flags, 0, weft.FreeSoon)
			}
			for _, flag := range flags {
				received := b.W.StartRecv(weft.Match{Tag: 1}, weft.Bytes(make([]byte, size)))
				testbed.Want(t, result(a, a.E.StartSend(1, buf, flag)), syscall.EFAULT)
				// The receive fails or waits on, and never gets a part of the message.
				a.Send(1, nil)
				if st, err := received.Wait(b.Ctx); err != nil {
					testbed.Want(t, err, weft.ErrCanceled)
					b.Expect(1, 0, 0)
				} else if st.Len != 0 {
					t.Fatalf("received %d bytes that could not be read", st.Len)
				}
			}
		}
	})
}

func TestAccessBufferThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		remote := a.Open(b.Register(make([]byte, size), weft.RemoteAll).Key())
		for _, buf := range layoutsOf(truncated(t, size)) {
			testbed.Want(t, result(a, remote.StartPut(0, buf, weft.Sync)), syscall.EFAULT)
			testbed.Want(t, result(a, remote.StartGet(0, buf)), syscall.EFAULT)
		}
		testbed.Want(t, result(a, weft.StartFetch(remote, 0, weft.Add, 1, &readOnly(t, 1)[0])), syscall.EFAULT)
	})
}

func TestCallBufferThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		b.W.Handle(1, func(m *weft.Message) {
			if _, err := m.Recv(b.Ctx, make([]byte, size)); err == nil {
				_ = m.Reply(b.Ctx, make([]byte, size)) // the caller may refuse it
			}
		})
		testbed.Want(t, result(a, a.E.StartCall(1, nil, weft.Buffer{}, weft.Bytes(readOnly(t, size)))), syscall.EFAULT)
		testbed.Want(t, result(a, a.E.StartCall(1, nil, weft.Bytes(truncated(t, size)), weft.Buffer{}, weft.Sync)), syscall.EFAULT)
	})
}

func TestStreamBufferThatFaults(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		_, err := a.E.Conn().Write(mapFile(t, size, 0, unix.PROT_READ))
		testbed.Want(t, err, syscall.EFAULT)
		memory := readOnly(t, size)
		read := begin(func() error {
			_, err := b.E.Conn().Read(memory)
			return err
		})
		_, err = a.E.Conn().Write([]byte{7})
		testbed.Check(t, err)
		testbed.Want(t, <-read, syscall.EFAULT)
		var got [2]byte
		if n, err := b.E.Conn().Read(got[:]); n != 1 || got[0] != 7 {
			t.Fatalf("read %v, %v after the fault", got[:n], err)
		}
	})
}
