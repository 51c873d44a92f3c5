package rawfd

// None of these calls can block, so they are raw. Any other kind of call wakes the
// runtime's monitor, which then interrupts the process every 20 µs for a millisecond.

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"unsafe" // for the arguments of raw system calls

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

func errorOf(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// Close closes a socket.
func Close(fd int) error {
	_, _, errno := unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
	return errorOf(errno)
}

// SetOption sets an option of a socket to a number.
func SetOption(fd, level, name, value int) error {
	var b [4]byte
	binary.NativeEndian.PutUint32(b[:], uint32(value))
	return SetOptionBytes(fd, level, name, b[:])
}

// SetOptionBytes sets an option of a socket to a value that is not empty.
func SetOptionBytes(fd, level, name int, value []byte) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name),
		uintptr(unsafe.Pointer(&value[0])), uintptr(len(value)), 0)
	return errorOf(errno)
}

// TCPInfo returns what the kernel knows of a connection.
func TCPInfo(fd int) (info unix.TCPInfo, err error) {
	size := uint32(unix.SizeofTCPInfo)
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info, errorOf(errno)
}

// transfer is recvfrom or sendto, for a b that is not empty.
func transfer(call uintptr, fd int, b []byte) (int, error) {
	// The race detector must see a receive follow its send, as it does with package net.
	cpu.RaceRelease()
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	cpu.RaceAcquire()
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// accept returns a connection and, if that has an IP address at its other end, this address.
func accept(listener int) (int, *net.TCPAddr, error) {
	var from unix.RawSockaddrInet6 // Other addresses are shorter, or are cut.
	size := uint32(unsafe.Sizeof(from))
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener),
		uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&size)), socketFlags, 0, 0)
	if errno != 0 {
		return -1, nil, errno
	}
	return int(fd), tcpAddr(&from), nil
}

func localAddr(fd int) (*net.TCPAddr, error) {
	var at unix.RawSockaddrInet6
	size := uint32(unsafe.Sizeof(at))
	_, _, errno := unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&at)), uintptr(unsafe.Pointer(&size)))
	return tcpAddr(&at), errorOf(errno)
}

func tcpAddr(a *unix.RawSockaddrInet6) *net.TCPAddr {
	switch port := int(swapPort(a.Port)); a.Family {
	case unix.AF_INET:
		return &net.TCPAddr{IP: slices.Clone((*unix.RawSockaddrInet4)(unsafe.Pointer(a)).Addr[:]), Port: port}
	case unix.AF_INET6:
		return &net.TCPAddr{IP: slices.Clone(a.Addr[:]), Port: port, Zone: zoneName(int(a.Scope_id))}
	}
	return nil
}

// swapPort converts between the host's byte order and the network's.
func swapPort(port uint16) uint16 {
	var b [2]byte
	binary.BigEndian.PutUint16(b[:], port)
	return binary.NativeEndian.Uint16(b[:])
}

func connect(fd int, to netip.AddrPort) error {
	v6 := unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: swapPort(to.Port()), Addr: to.Addr().As16()}
	address, size := unsafe.Pointer(&v6), unsafe.Sizeof(v6)
	if to.Addr().Is4() {
		v4 := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: v6.Port, Addr: to.Addr().As4()}
		address, size = unsafe.Pointer(&v4), unsafe.Sizeof(v4)
	}
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(address), size)
	return errorOf(errno)
}
