package shm

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe" // for the arguments of raw system calls

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// Once connected, the socket carries two kinds of packet:
//
//	doorbell   one byte
//	share      an 8-byte little-endian name, with one descriptor
const shareSize = 8

// maxStash bounds the descriptors that wait for Take. The oldest gives way.
const maxStash = 512

type packetKind uint8

const (
	packetNone packetKind = iota
	packetSome
	packetEnd
)

// A socket is the non-blocking Unix socket of a link, outside Go's netpoller.
type socket struct {
	fd    int
	owed  bool // a doorbell failed for lack of memory, and Tick tries again
	stash []shared

	// Scratch for receive. Control has room for a header and one descriptor.
	message unix.Msghdr
	vector  unix.Iovec
	packet  [shareSize]byte
	control [3]uint64
}

type shared struct {
	name uint64
	fd   int
}

func (s *socket) ring() {
	var bell byte
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
		uintptr(unsafe.Pointer(&bell)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	// A full socket is ready already, and a broken one has nobody to wake.
	s.owed = errno != 0 && errno != unix.EAGAIN && errno != unix.EPIPE
}

// receive takes one packet, and stashes its descriptor if it has one.
func (s *socket) receive() packetKind {
	control := (*[unsafe.Sizeof(s.control)]byte)(unsafe.Pointer(&s.control))
	s.vector.Base, s.message.Iov, s.message.Control = &s.packet[0], &s.vector, &control[0]
	s.vector.SetLen(len(s.packet))
	s.message.SetIovlen(1)
	s.message.SetControllen(len(control))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(s.fd),
		uintptr(unsafe.Pointer(&s.message)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	switch {
	case errno == unix.EAGAIN, errno == unix.ENOMEM:
		return packetNone
	case errno == unix.EINTR, errno == unix.ECONNRESET: // a reset overtakes packets that can still be read
		return packetSome
	case errno != 0:
		return packetEnd
	}
	// When this process is out of descriptors, the packet comes without its own.
	if fd := descriptorIn(control[:s.message.Controllen]); fd >= 0 && n == shareSize {
		s.keep(shared{binary.LittleEndian.Uint64(s.packet[:]), fd})
	} else if fd >= 0 {
		_ = unix.Close(fd)
	}
	if n == 0 {
		return packetEnd
	}
	return packetSome
}

// descriptorIn returns the first descriptor in a control message, or -1, and closes any others.
func descriptorIn(control []byte) int {
	first := -1
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			if first < 0 {
				first = fd
			} else {
				_ = unix.Close(fd)
			}
		}
	}
	return first
}

func (s *socket) keep(d shared) {
	if len(s.stash) == maxStash {
		_ = unix.Close(s.remove(0))
	}
	s.stash = append(s.stash, d)
}

func (s *socket) remove(i int) (fd int) {
	fd = s.stash[i].fd
	s.stash = slices.Delete(s.stash, i, i+1)
	return fd
}

func (s *socket) share(name uint64, fd int) bool {
	packet := binary.LittleEndian.AppendUint64(nil, name)
	for {
		err := unix.Sendmsg(s.fd, packet, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		if !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// take may swallow a doorbell. It leaves the end of the stream to be seen again.
func (s *socket) take(name uint64) (fd int, ok bool) {
	// A socket's buffer holds a few hundred packets; the bound stops a flood.
	for range 16 * maxStash {
		if i := slices.IndexFunc(s.stash, func(d shared) bool { return d.name == name }); i >= 0 {
			return s.remove(i), true
		}
		if s.receive() != packetSome {
			break
		}
	}
	return -1, false
}

// hungUp reports whether the peer's end is closed, even behind unread packets.
func (s *socket) hungUp() bool { return rawfd.Ready(s.fd, unix.POLLRDHUP) }

func (s *socket) close() {
	for _, d := range s.stash {
		_ = unix.Close(d.fd)
	}
	if s.fd >= 0 {
		_ = unix.Close(s.fd)
	}
	s.fd, s.stash = -1, nil
}
