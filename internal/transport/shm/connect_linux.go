package shm

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/bits"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe" // for the addresses that the peer probes

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// Each side sends a hello with its segment's descriptor, and then a verdict, the
// dialler's last. A side that fails sends its reason instead. Each is one
// little-endian packet that starts with its kind:
//
//	         0     1         2           3       19           27           35             43
//	hello    | 'H' | version | word size | nonce | nonce addr | probe addr | writing addr |
//	verdict  | 'V' | writes  | watches   | proof |
//	failure  | 'F' | text ...
const (
	kindHello   = 'H'
	kindVerdict = 'V'
	kindFailure = 'F'

	layoutVersion = 2
	maxPacket     = 256
)

type hello struct {
	Version, WordSize uint8
	Nonce             [16]byte
	NonceAddr         uint64 // where the sender keeps its challenge, in private memory
	ProbeAddr         uint64 // its probeTarget
	WritingAddr       uint64 // the writing word of its segment
}

type verdict struct {
	Writes  bool     // the sender can write to the receiver's memory
	Watches bool     // the sender can tell when the receiver is stopped
	Proof   [16]byte // the secret of the receiver's challenge, if the sender could read that
}

// A challenge lies where the peer tries to read it. The nonce shows the peer that it has read
// the right process. The secret is never sent, and so shows this side that the peer can read it.
type challenge struct{ nonce, secret [16]byte }

// probeTarget takes the trial writes of peers. It is never freed, because one
// may come after Connect has given up.
var probeTarget byte

// A Conn is a Unix socket of type SOCK_SEQPACKET.
type Conn interface {
	net.Conn
	syscall.Conn
}

// Connect makes a link of an authenticated "unixpacket" connection, whose other
// end must be given to Connect too. It owns conn even if it fails. If one end
// fails so does the other, or, should ctx end at the last moment, its link does.
func Connect(ctx context.Context, conn Conn, dialler bool, log *slog.Logger) (transport.Link, error) {
	defer conn.Close()
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	l := &link{socket: socket{fd: -1}}
	l.memory.link = l

	_ = conn.SetDeadline(time.Time{})
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := l.connect(conn, dialler, log)
	if !stop() && err != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		reason := append([]byte{kindFailure}, err.Error()...)
		_, _ = conn.Write(reason[:min(len(reason), maxPacket)]) // only for the peer's log
		l.Close()
		return nil, fmt.Errorf("shm: %w", err)
	}
	return l, nil
}

func (l *link) connect(conn Conn, dialler bool, log *slog.Logger) (err error) {
	if l.socket.fd, err = rawfd.Dup(conn); err != nil {
		return err
	}
	ours := new(challenge)
	_, _ = rand.Read(ours.nonce[:]) // never fails
	_, _ = rand.Read(ours.secret[:])
	var pin runtime.Pinner
	pin.Pin(ours)
	defer pin.Unpin()
	theirs, err := l.swapSegments(conn, ours)
	if err != nil {
		return err
	}

	m := &l.memory
	var heard verdict
	said := m.probe(theirs, log)
	if !dialler {
		_ = sendPacket(conn, kindVerdict, said, nil) // the read says why
	}
	fd, err := receivePacket(conn, kindVerdict, &heard)
	if fd >= 0 {
		_ = unix.Close(fd)
	}
	if err == nil && dialler {
		err = sendPacket(conn, kindVerdict, said, nil)
	}
	m.canWrite = said.Writes && heard.Watches
	m.peerWrites = heard.Writes && said.Watches && heard.Proof == ours.secret
	l.limit = slotCount
	return err
}

// swapSegments exchanges the hellos, and maps both segments.
func (l *link) swapSegments(conn Conn, c *challenge) (theirs hello, err error) {
	var fd int
	if l.out, fd, err = createSegment(); err != nil {
		return theirs, err
	}
	ours := &hello{Version: layoutVersion, WordSize: bits.UintSize / 8, Nonce: c.nonce}
	ours.NonceAddr = uint64(uintptr(unsafe.Pointer(c)))
	ours.ProbeAddr = uint64(uintptr(unsafe.Pointer(&probeTarget)))
	ours.WritingAddr = uint64(uintptr(unsafe.Pointer(&l.out.writing)))
	err = sendPacket(conn, kindHello, ours, unix.UnixRights(fd))
	_ = unix.Close(fd)
	// A peer that has gone may have left its reason.
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return theirs, err
	}

	fd, err = receivePacket(conn, kindHello, &theirs)
	if fd >= 0 {
		defer unix.Close(fd)
	}
	switch {
	case err != nil:
	case theirs.Version != layoutVersion:
		err = fmt.Errorf("%w: ring layout %d here and %d there", transport.ErrVersion, layoutVersion, theirs.Version)
	case fd < 0:
		err = fmt.Errorf("%w: its hello came without a ring", transport.ErrProtocol)
	default:
		l.in, err = mapSegment(fd)
	}
	return theirs, err
}

func sendPacket[T *hello | verdict](conn Conn, kind byte, body T, control []byte) error {
	packet, err := binary.Append([]byte{kind}, binary.LittleEndian, body)
	if err != nil {
		return err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return rawfd.Retry(raw.Write, func(fd int) error {
		return os.NewSyscallError("sendmsg", unix.Sendmsg(fd, packet, control, nil, unix.MSG_NOSIGNAL))
	})
}

// receivePacket returns the descriptor that came, or -1, even with an error.
func receivePacket[T *hello | *verdict](conn Conn, kind byte, body T) (fd int, err error) {
	packet, control := make([]byte, maxPacket), make([]byte, unix.CmsgSpace(4))
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var n, controlLen, flags int
	receive := func(socket int) (err error) {
		n, controlLen, flags, _, err = unix.Recvmsg(socket, packet, control, unix.MSG_CMSG_CLOEXEC)
		return os.NewSyscallError("recvmsg", err)
	}
	if err = rawfd.Retry(raw.Read, receive); errors.Is(err, unix.ECONNRESET) { // it overtakes the peer's last packets
		err = rawfd.Retry(raw.Read, receive)
	}
	if err != nil {
		return -1, err
	}
	fd = descriptorIn(control[:controlLen])
	switch {
	case n <= 0:
		return fd, fmt.Errorf("%w: it hung up while connecting", transport.ErrPeerLost)
	case packet[0] == kindFailure:
		return fd, fmt.Errorf("the peer failed: %q", packet[1:n])
	case fd < 0 && flags&unix.MSG_CTRUNC != 0:
		return fd, fmt.Errorf("receiving the peer's ring: %w", unix.EMFILE)
	}
	if _, err := binary.Decode(packet[1:n], binary.LittleEndian, body); err != nil || packet[0] != kind {
		return fd, fmt.Errorf("%w: packet %q of %d bytes in place of %q", transport.ErrProtocol, packet[0], n, kind)
	}
	return fd, nil
}

// probe finds out which copies work, and logs why the others do not.
func (m *peerMemory) probe(theirs hello, log *slog.Logger) (v verdict) {
	m.writingAddr = uintptr(theirs.WritingAddr)
	cred, err := unix.GetsockoptUcred(m.link.socket.fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil {
		m.peer = process(cred.Pid)
		v.Proof, err = m.peer.confirm(theirs)
	}
	if m.canRead = err == nil; m.canRead {
		// Only a process that showed the nonce is ever written to.
		target := []remoteVector{{uintptr(theirs.ProbeAddr), 1}}
		if _, errno := m.peer.copy(unix.SYS_PROCESS_VM_WRITEV, []byte{1}, nil, target); errno != 0 {
			log.Debug("shm cannot write the peer's memory", "reason", os.NewSyscallError("process_vm_writev", errno))
		} else {
			v.Writes = true
		}
	} else {
		log.Debug("shm cannot read the peer's memory and will copy through the ring", "reason", err)
	}
	if m.peer != 0 {
		if err = m.peer.watchable(); err != nil {
			log.Debug("shm cannot watch the peer and will not let it write here", "reason", err)
		}
		v.Watches = err == nil
	}
	return v
}

// confirm returns the secret of p's challenge, or says why p cannot be read or is not the sender of theirs.
func (p process) confirm(theirs hello) (secret [16]byte, err error) {
	if p == 0 {
		return secret, errors.New("the peer is in another PID namespace")
	}
	if theirs.WordSize != bits.UintSize/8 {
		return secret, fmt.Errorf("the peer has %d-byte addresses", theirs.WordSize)
	}
	got := make([]byte, unsafe.Sizeof(challenge{}))
	n, errno := p.read(uintptr(theirs.NonceAddr), got)
	if errno != 0 {
		return secret, os.NewSyscallError("process_vm_readv", errno)
	}
	if n != len(got) || !bytes.HasPrefix(got, theirs.Nonce[:]) {
		return secret, fmt.Errorf("process %d holds the socket but is not the peer", p)
	}
	return [16]byte(got[len(theirs.Nonce):]), nil
}

// Pair returns the two ends of a link within this process.
func Pair() (a, b transport.Link, err error) {
	left, right, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	accepted := make(chan error)
	go func() {
		var err error
		b, err = Connect(context.Background(), right, false, nil)
		accepted <- err
	}()
	a, err = Connect(context.Background(), left, true, nil)
	// Without a deadline, both ends succeed or neither does.
	err = errors.Join(err, <-accepted)
	return a, b, err
}

func socketPair() (a, b *net.UnixConn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	var conns [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "shm")
		conn, failed := net.FileConn(file)
		_ = file.Close()
		conns[i], _ = conn.(*net.UnixConn)
		err = errors.Join(err, failed)
	}
	for _, conn := range conns {
		if err != nil && conn != nil {
			_ = conn.Close()
		}
	}
	return conns[0], conns[1], err
}
