//go:build !weftsim

package poll

import (
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// A Door is a descriptor for an event loop outside Go. It is readable while a
// source of one of its sets is ready, and from Ring until Silence. Calls must not overlap.
type Door struct {
	epoll, bell int
	rung        bool
	sets        []*Set
}

// OpenDoor returns a door that watches no set.
func OpenDoor() (*Door, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create1: %w", err)
	}
	d := &Door{epoll: epoll}
	d.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		err = d.watch(d.bell)
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	return d, nil
}

func (d *Door) watch(fd int) error {
	return unix.EpollCtl(d.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// FD returns the descriptor.
func (d *Door) FD() int { return d.epoll }

// Watch adds s, unless it has been added. It needs the lock of s.
func (d *Door) Watch(s *Set) error {
	if slices.Contains(d.sets, s) {
		return nil
	}
	if err := d.watch(s.sys.inner); err != nil {
		return err
	}
	d.sets = append(d.sets, s)
	return nil
}

// Ring makes the descriptor readable.
func (d *Door) Ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(d.bell, one[:]) // This fails only if the counter is full, and so readable.
	d.rung = true
}

// Silence undoes Ring.
func (d *Door) Silence() {
	if d.rung {
		var count [8]byte
		_, _ = unix.Read(d.bell, count[:])
		d.rung = false
	}
}

// Close closes the descriptor.
func (d *Door) Close() {
	_ = unix.Close(d.bell)
	_ = unix.Close(d.epoll)
}
