package wireup

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
	"github.com/weft-hpc/weft/internal/transport/shm"
)

const shmFix = "allow memfd_create and Unix sockets in the container's or service's seccomp profile"

const (
	labelSocket        = "shm socket"
	labelDiallerToken  = "shm dialler"
	labelListenerToken = "shm listener"
	labelHost          = "shm host "
)

var (
	errNoToken        = errors.New("the Unix socket's other end is not the peer")
	errOtherNamespace = errors.New("the two sides are not on different hosts, but in different network namespaces: give them a SocketDir that they share")
)

// A meeting is where the two sides of a handshake find each other on one host.
type meeting interface {
	listen() (*rawfd.Socket, error)
	dial() (*rawfd.Socket, error) // never blocks

	// place names the socket that this side has used, in a way that nobody who
	// relays between two sockets can imitate. It is "" if it cannot be known.
	place() string
	close()
}

// trySHM meets the peer on a Unix socket, an abstract one or one in SocketDir,
// and sets up the rings over it.
//
// The dialler listens, under a name that both derive. Each side writes its token
// before it says so over TCP, so the other never waits on the Unix socket, where
// any local process may connect and stay silent.
func (h *handshake) trySHM(ctx context.Context, inDir bool) (transport.Link, error) {
	var at meeting = abstractSocket(h.socketName())
	if inDir {
		at = &socketFile{dir: h.node.settings.SocketDir, name: h.socketName()}
	}
	defer at.close()
	meet := h.reachDialler
	if h.dialler {
		meet = h.awaitListener
	}
	conn, err := meet(ctx, at)
	if err != nil {
		closeUnix(conn)
		return nil, err
	}
	var link transport.Link
	if !h.dialler {
		err = h.checkToken(conn, at, labelDiallerToken)
	}
	if err == nil {
		h.node.allowSpin(conn)
		link, err = shm.Connect(ctx, conn, h.dialler, h.node.log)
	}
	if err != nil {
		closeUnix(conn) // which ends the peer's Connect
	}
	if h.dialler || err != nil {
		_, err = h.agree(nil, err)
		return link, err
	}
	_, err = h.hear()
	h.hold(message{kind: kindStep}) // The welcome is likely to follow.
	return link, err
}

func closeUnix(conn *rawfd.Socket) {
	if conn != nil {
		_ = conn.Close()
	}
}

const (
	socketPrefix = "weft-"
	socketBytes  = 16 // of the name, which has them in hexadecimal
)

func (h *handshake) socketName() string {
	return socketPrefix + hex.EncodeToString(h.derive(labelSocket)[:socketBytes])
}

// An abstractSocket is a name within one network namespace.
type abstractSocket string

func (s abstractSocket) listen() (*rawfd.Socket, error) {
	return rawfd.ListenPackets("@" + string(s))
}

func (s abstractSocket) dial() (*rawfd.Socket, error) {
	conn, err := rawfd.DialPackets("@" + string(s))
	if errors.Is(err, unix.ECONNREFUSED) {
		err = errOtherNamespace
	}
	return conn, err
}

// place names this boot and network namespace.
func (abstractSocket) place() string {
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil || bootID() == "" {
		return ""
	}
	return bootID() + " " + namespace
}

func (abstractSocket) close() {}

var (
	bootID      = kernelSetting("random/boot_id") // names this boot of this host
	overflowUID = kernelSetting("overflowuid")
)

// kernelSetting returns a function that reads a setting once, or gives "" without /proc.
func kernelSetting(name string) func() string {
	var known atomic.Pointer[string]
	return func() string {
		if value := known.Load(); value != nil {
			return *value
		}
		text, err := os.ReadFile("/proc/sys/kernel/" + name)
		if err != nil {
			return "" // Descriptors may be short just now, so this is not remembered.
		}
		value := strings.TrimSpace(string(text))
		known.Store(&value)
		return value
	}
}

// hostMark lets the listener tell a peer on another host from one that it should
// have reached. It tells nobody else anything.
func (h *handshake) hostMark() []byte { return h.derive(labelHost + bootID()) }

// A rendezvous is the socket at which a dialler has said that it listens.
type rendezvous struct{ ln *rawfd.Socket }

func (r *rendezvous) close() {
	if r.ln != nil {
		_ = r.ln.Close()
		r.ln = nil
	}
}

// invite is the dialler's first step.
func (h *handshake) invite(at meeting) (err error) {
	if h.rendezvous.ln, err = at.listen(); err == nil {
		h.hold(message{kind: kindStep}.with(tagData, h.hostMark()))
	}
	return err
}

// stepAhead has the first step of shm go with the dialler's proof, if that transport comes first.
// It saves a round trip also between hosts, where the listener only declines it.
func (h *handshake) stepAhead() {
	if names := h.candidates(); len(names) > 0 && names[0] == nameSHM {
		_ = h.invite(abstractSocket(h.socketName())) // awaitListener tries again, and tells of a failure.
	}
}

// awaitListener is the dialler's side. It may return a connection with an error.
func (h *handshake) awaitListener(ctx context.Context, at meeting) (*rawfd.Socket, error) {
	if h.rendezvous.ln == nil {
		if err := h.invite(at); err != nil {
			return nil, h.tell(nil, err)
		}
	}
	ln := h.rendezvous.ln
	defer h.rendezvous.close()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	if _, err := h.hear(); err != nil {
		return nil, err
	}
	conn, err := h.acceptPeer(ln, at)
	if err == nil {
		_, err = conn.Write(h.token(at, labelDiallerToken))
	}
	return conn, h.tell(nil, err)
}

// acceptPeer picks the peer's connection out of those that are waiting.
func (h *handshake) acceptPeer(ln *rawfd.Socket, at meeting) (*rawfd.Socket, error) {
	_ = ln.SetDeadline(time.Now().Add(h.node.limits.prove))
	for {
		conn, err := ln.Accept()
		if err != nil {
			return nil, err
		}
		if err = h.checkToken(conn, at, labelListenerToken); !errors.Is(err, errNoToken) {
			return conn, err
		}
		_ = conn.Close()
	}
}

// reachDialler is the listener's side. It may return a connection with an error.
func (h *handshake) reachDialler(_ context.Context, at meeting) (*rawfd.Socket, error) {
	mark, err := h.hear()
	if err != nil {
		return nil, err
	}
	conn, err := at.dial()
	if errors.Is(err, errOtherNamespace) && (bootID() == "" || !hmac.Equal(mark, h.hostMark())) {
		err = expectedError("the two sides are on different hosts or in different network namespaces")
	}
	if err == nil {
		_, err = h.checkUser(conn)
	}
	if err == nil {
		_, err = conn.Write(h.token(at, labelListenerToken))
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
func (h *handshake) token(at meeting, label string) []byte {
	place := ""
	if h.mine.secret {
		place = at.place()
	}
	return append(h.derive(label), h.derive(label+" at "+place)...)
}

// checkToken reads a token that must already be there, and vets its sender.
func (h *handshake) checkToken(conn *rawfd.Socket, at meeting, label string) error {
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
	if at.place() == "" || !hmac.Equal(got[:n], h.token(at, label)) {
		return errors.New("the two sides run as different users, and /proc does not show them in one network namespace or at one socket")
	}
	return nil
}

// checkUser reports whether the other end runs as this user, and fails if it
// neither does nor has proved a secret.
func (h *handshake) checkUser(conn *rawfd.Socket) (same bool, err error) {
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
	if strconv.FormatUint(uint64(uid), 10) != cmp.Or(overflowUID(), "65534") {
		return false
	}
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

// control runs f on the descriptor of conn, which is in non-blocking mode.
func control(conn *rawfd.Socket, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
