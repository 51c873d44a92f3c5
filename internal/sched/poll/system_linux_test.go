package poll

import (
	"encoding/binary"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func init() {
	kinds["ring"], kinds["socket"], kinds["descriptor"] = signalled(Memory), signalled(Syscall), signalled(Never)
}

// signalled is a kind whose signal makes a descriptor ready.
func signalled(cost Cost) kind {
	return func(t *testing.T, set *Set) *source {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		must(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		s := &source{
			signal: func() { _, _ = unix.Write(fd, binary.NativeEndian.AppendUint64(nil, 1)) },
			notify: func() { _, _ = unix.Read(fd, make([]byte, 8)) },
		}
		s.Handle, err = set.Add(s, fd, cost)
		must(t, err)
		return s
	}
}

func TestWantWrite(t *testing.T) {
	set := newSet(t)
	s := signalled(Syscall)(t, set) // an eventfd always has room
	for _, on := range []bool{true, false, true} {
		s.WantWrite(on)
		limit := time.Millisecond
		if on {
			limit = patience
		}
		if !set.Arm() || set.Wait(limit) != on {
			t.Fatalf("WantWrite(%v) has no effect", on)
		}
		set.Woke()
	}
}

func TestAddBadDescriptor(t *testing.T) {
	set := newSet(t)
	if _, err := set.Add(new(source), 1<<20, Syscall); err == nil || set.Blind() {
		t.Errorf("error %v; the set keeps the source: %v", err, set.Blind())
	}
}
