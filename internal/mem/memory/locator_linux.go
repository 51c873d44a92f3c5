package memory

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// descriptors maps the address of each live segment's data to its FD.
var descriptors sync.Map

// Locate returns the Locator of the segment whose Data this is, or the zero one.
func Locate(data []byte) Locator {
	var st unix.Stat_t
	fd, ok := descriptors.Load(Address(data))
	if !ok || unix.Fstat(fd.(int), &st) != nil {
		return Locator{}
	}
	return locatorOf(int64(os.Getpid()), int64(fd.(int)), &st)
}

func locatorOf(pid, fd int64, st *unix.Stat_t) Locator {
	return Locator{PID: pid, FD: fd, Device: uint64(st.Dev), Inode: st.Ino} //nolint:unconvert // 32 bits on some systems
}

// Map returns a writable view of the segment, which has size bytes. It fails where
// this process may not look at the owner's descriptors.
func (l Locator) Map(size int) (*View, error) {
	// In another PID namespace the path means some other file. O_PATH pins that
	// without opening it, which for a device or a pipe could have effects.
	pinned, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", l.PID, l.FD), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer CloseFD(pinned)
	var st unix.Stat_t
	if unix.Fstat(pinned, &st) != nil || locatorOf(l.PID, l.FD, &st) != l {
		return nil, errors.New("the descriptor is not the segment's")
	}
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", pinned), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return Map(fd, size, true, ForAccess)
}
