package wireup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/shm"
)

const shmFix = "allow memfd_create and Unix sockets in the container's or service's seccomp profile"

const (
	labelSocket        = "shm socket"
	labelDiallerToken  = "shm dialler"
	labelListenerToken = "shm listener"
)

var errNoToken = errors.New("the Unix socket's other end is not the peer")

// trySHM meets the peer on an abstract Unix socket and sets up the rings over it.
//
// The dialler listens, under a name that both derive. Each side writes its token
// before it says so over TCP, so the other never waits on the Unix socket, where
// any local process may connect and stay silent.
func (h *handshake) trySHM(ctx context.Context) (transport.Link, error) {
	meet := h.reachDialler
	if h.dialler {
		meet = h.awaitListener
	}
	conn, err := meet(ctx)
	if err != nil {
		closeUnix(conn)
		return nil, err
	}
	var link transport.Link
	if !h.dialler {
		err = h.checkToken(conn, labelDiallerToken)
	}
	if err == nil {
		link, err = shm.Connect(ctx, conn, h.dialler, h.node.log)
	}
	if err != nil {
		closeUnix(conn) // which ends the peer's Connect
	}
	_, err = h.agree(nil, err)
	return link, err
}

func closeUnix(conn *net.UnixConn) {
	if conn != nil {
		_ = conn.Close()
	}
}

func (h *handshake) socketAddr() *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: "@weft-" + hex.EncodeToString(h.derive(labelSocket)[:16])}
}

// awaitListener is the dialler's side. It may return a connection with an error.
func (h *handshake) awaitListener(ctx context.Context) (*net.UnixConn, error) {
	ln, err := net.ListenUnix("unixpacket", h.socketAddr())
	if err == nil {
		defer ln.Close()
		defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	}
	if err := h.tell(nil, err); err != nil {
		return nil, err
	}
	if _, err := h.hear(); err != nil {
		return nil, err
	}
	conn, err := h.acceptPeer(ln)
	if err == nil {
		_, err = conn.Write(h.token(labelDiallerToken))
	}
	return conn, h.tell(nil, err)
}

// acceptPeer picks the peer's connection out of those that are waiting.
func (h *handshake) acceptPeer(ln *net.UnixListener) (*net.UnixConn, error) {
	_ = ln.SetDeadline(time.Now().Add(h.node.limits.prove))
	for {
		conn, err := ln.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if err = h.checkToken(conn, labelListenerToken); !errors.Is(err, errNoToken) {
			return conn, err
		}
		_ = conn.Close()
	}
}

// reachDialler is the listener's side. It may return a connection with an error.
func (h *handshake) reachDialler(context.Context) (*net.UnixConn, error) {
	if _, err := h.hear(); err != nil {
		return nil, err
	}
	conn, err := net.DialUnix("unixpacket", nil, h.socketAddr()) // never blocks
	if errors.Is(err, unix.ECONNREFUSED) {
		err = errors.New("the two sides are on different hosts or in different network namespaces")
	}
	if err == nil {
		_, err = h.checkUser(conn)
	}
	if err == nil {
		_, err = conn.Write(h.token(labelListenerToken))
	}
	if err := h.tell(nil, err); err != nil {
		return conn, err
	}
	_, err = h.hear()
	return conn, err
}

// token shows that its sender took part in this handshake and, in its second
// half, where it runs. Without that half, another user with a process beside
// each side could pass the tokens along and end up holding both sets of rings.
func (h *handshake) token(label string) []byte {
	place := ""
	if h.mine.secret {
		place = whereabouts()
	}
	return append(h.derive(label), h.derive(label+" at "+place)...)
}

// whereabouts names this boot and network namespace, or is "" without /proc.
func whereabouts() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(boot)) + " " + namespace
}

// checkToken reads a token that must already be there, and vets its sender.
func (h *handshake) checkToken(conn *net.UnixConn, label string) error {
	var got [2*sha256.Size + 1]byte
	var n int
	err := control(conn, func(fd int) (err error) {
		n, err = unix.Read(fd, got[:])
		return err
	})
	if err != nil || n != 2*sha256.Size || !hmac.Equal(got[:sha256.Size], h.derive(label)) {
		return errNoToken
	}
	if same, err := h.checkUser(conn); same || err != nil {
		return err
	}
	if whereabouts() == "" || !hmac.Equal(got[:n], h.token(label)) {
		return errors.New("the two sides run as different users, and /proc does not show them in one network namespace")
	}
	return nil
}

// checkUser reports whether the other end runs as this user, and fails if it
// neither does nor has proved a secret.
func (h *handshake) checkUser(conn *net.UnixConn) (same bool, err error) {
	var cred *unix.Ucred
	err = control(conn, func(fd int) (err error) {
		cred, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return os.NewSyscallError("getsockopt SO_PEERCRED", err)
	})
	if err != nil {
		return false, err
	}
	same = int(cred.Uid) == os.Geteuid() && !mayBeUnmapped(cred.Uid)
	if !same && !h.mine.secret {
		return false, fmt.Errorf("the two sides run as different users (%d and %d) and share no secret", os.Geteuid(), cred.Uid)
	}
	return same, nil
}

// mayBeUnmapped reports whether uid could stand for any user that this user
// namespace cannot name. The kernel shows all of those as one.
func mayBeUnmapped(uid uint32) bool {
	overflow := "65534"
	if b, err := os.ReadFile("/proc/sys/kernel/overflowuid"); err == nil {
		overflow = strings.TrimSpace(string(b))
	}
	if strconv.FormatUint(uint64(uid), 10) != overflow {
		return false
	}
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

// control runs f on the descriptor of conn, which is in non-blocking mode.
func control(conn *net.UnixConn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
