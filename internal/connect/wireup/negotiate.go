package wireup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

// ranked lists the transports of the wire, best first. mlx5 is another way to
// drive the device, so it goes by rc there and connects to it.
var ranked = []string{nameSHM, nameRC, nameTCP}

// offered returns the transports of the wire that the settings allow.
func (n *Node) offered() []string {
	names := slices.DeleteFunc(slices.Clone(ranked), func(name string) bool {
		return n.excluded(name) != nil && (name != nameRC || n.excluded(nameMLX5) != nil)
	})
	if i := slices.Index(names, nameSHM); i >= 0 && n.settings.SocketDir != "" {
		names = slices.Insert(names, i+1, nameSHMDir)
	}
	return names
}

// A declined error means that both sides have given up one transport, and are
// in step to try the next.
type declined struct {
	cause  error
	remote bool
}

func (d *declined) Unwrap() error { return d.cause }

func (d *declined) Error() string {
	if d.remote {
		return "at the peer: " + d.cause.Error()
	}
	return d.cause.Error()
}

// An expectedError declines a transport that nobody could have expected to work,
// as shm between two hosts. Neither side warns of it.
type expectedError string

func (e expectedError) Error() string { return string(e) }

func isExpected(err error) bool { return errors.As(err, new(expectedError)) }

func isDeclined(err error) bool { return errors.As(err, new(*declined)) }

// tell reports the outcome of this side's step, and declines if it failed.
func (h *handshake) tell(data []byte, failure error) error {
	m := message{kind: kindStep}
	if failure != nil {
		if err := h.ended(); err != nil {
			return err // The transport is not at fault, and the peer must not fall back or warn.
		}
		if m = m.withReason(failure.Error()); isExpected(failure) {
			m = m.with(tagExpected, nil)
		}
	} else if data != nil {
		m = m.with(tagData, data)
	}
	if err := h.send(m); err != nil || failure == nil {
		return err
	}
	return &declined{cause: failure}
}

// hear learns the outcome of the peer's step, and declines if it failed.
func (h *handshake) hear() ([]byte, error) {
	m, _, err := h.receive(kindStep)
	switch {
	case err != nil || m.fields[tagReason] == nil:
	case m.fields[tagExpected] != nil:
		err = &declined{cause: expectedError(m.reason()), remote: true}
	default:
		err = &declined{cause: errors.New(m.reason()), remote: true}
	}
	return m.fields[tagData], err
}

// agree ends a step that both sides take at once.
func (h *handshake) agree(data []byte, failure error) ([]byte, error) {
	mine := h.tell(data, failure)
	if mine != nil && !isDeclined(mine) {
		return nil, mine
	}
	data, theirs := h.hear()
	if mine == nil || theirs != nil && !isDeclined(theirs) {
		return data, theirs
	}
	return nil, mine
}

// candidates returns what both sides allow, in the dialler's order.
func (h *handshake) candidates() []string {
	order, other := h.mine.transports, h.theirs.transports
	if !h.dialler {
		order, other = other, order
	}
	var both []string
	for _, name := range order {
		if slices.Contains(other, name) && !slices.Contains(both, name) {
			both = append(both, name)
		}
	}
	return both
}

// negotiate finds the best transport that works, and names it in h.peer. The
// link is nil for tcp, whose connection still has to carry the welcome.
func (h *handshake) negotiate(ctx context.Context) (transport.Link, error) {
	names := h.candidates()
	if names == nil {
		return nil, because(causeTransport, fmt.Errorf("no transport in common: this side allows %s and the peer %s",
			strings.Join(h.mine.transports, ","), strings.Join(h.theirs.transports, ",")))
	}
	h.logExcluded(names)
	var failures error
	for i, name := range names {
		var (
			link transport.Link
			err  error
		)
		switch h.peer.Transport = name; name {
		case nameSHM:
			link, err = h.trySHM(ctx, false)
		case nameSHMDir:
			h.peer.Transport = nameSHM
			link, err = h.trySHM(ctx, true)
		case nameRC:
			link, err = h.tryRDMA(ctx, i == len(names)-1)
		}
		if err == nil {
			h.logChosen(names[i+1:])
			h.fallbacks = slices.DeleteFunc(h.fallbacks, func(f fallback) bool { return f.name == h.peer.Transport })
			return link, nil
		}
		h.node.closeLink(link)
		if !isDeclined(err) {
			return nil, err
		}
		h.logUnused(name, err.Error())
		h.addFallback(name, err)
		failures = appendError(failures, fmt.Errorf("%s: %w", name, err))
	}
	return nil, because(causeTransport, fmt.Errorf("no transport that both sides allow works: %w", failures))
}

// addLanes is bondLanes, unless the hellos show that tcp will have one lane. That saves a round trip.
func (h *handshake) addLanes(ctx context.Context, link transport.Link) (transport.Link, error) {
	if h.peer.Transport == nameTCP && !h.mine.lanes && !h.theirs.lanes {
		return link, nil
	}
	return h.bondLanes(ctx, link)
}

// addFallback remembers a declined transport, unless nobody could have expected it to work.
func (h *handshake) addFallback(name string, err error) {
	switch last := len(h.fallbacks) - 1; {
	case name == nameSHMDir:
		if last >= 0 {
			h.fallbacks[last].err = appendError(h.fallbacks[last].err, err)
		}
	case isExpected(err), name == nameRC && !h.node.hasRDMA():
	default:
		h.fallbacks = append(h.fallbacks, fallback{name, err})
	}
}

// hasRDMA reports whether this host has an RDMA port that is up, whether or not
// this build can drive it.
func (n *Node) hasRDMA() bool {
	states, _ := filepath.Glob("/sys/class/infiniband/*/ports/*/state")
	return standIn.Load() != nil || slices.ContainsFunc(states, func(path string) bool {
		state, _ := os.ReadFile(path)
		return strings.HasPrefix(string(state), "4:") // IBV_PORT_ACTIVE
	})
}

// appendError is errors.Join on one line.
func appendError(list, err error) error {
	if list == nil {
		return err
	}
	return fmt.Errorf("%w; %w", list, err)
}

func (h *handshake) logUnused(name, reason string) {
	h.node.log.Debug("transport not used", "peer", h.peer.Remote, "transport", name, "reason", reason)
}

func (h *handshake) logExcluded(candidates []string) {
	if !h.node.log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	for _, name := range ranked {
		switch {
		case slices.Contains(candidates, name):
		case slices.Contains(h.mine.transports, name):
			h.logUnused(name, "the peer allows only "+strings.Join(h.theirs.transports, ","))
		default:
			h.logUnused(name, h.node.excluded(name).Error())
		}
	}
	if err := h.node.excluded(nameMLX5); err != nil {
		h.logUnused(nameMLX5, err.Error())
	}
}

func (h *handshake) logChosen(untried []string) {
	for _, name := range untried {
		h.logUnused(name, h.peer.Transport+" is better")
	}
	h.node.log.Debug("transport chosen", "peer", h.peer.Remote, "transport", h.peer.Transport,
		"tls", h.peer.TLS != nil, "authenticated", h.mine.secret)
}

// welcome ends the listener's handshake. It fails only if the dialler does too.
func (h *handshake) welcome(link transport.Link) (transport.Link, error) {
	if h.unread() {
		h.node.closeLink(link)
		return nil, fmt.Errorf("%w: it did not wait for the welcome", transport.ErrProtocol)
	}
	h.hold(message{kind: kindWelcome})
	// On Linux a tcp link needs a descriptor, and may not get one. So it is made first.
	if _, plain := rawfd.Bare(h.conn); plain && link == nil && runtime.GOOS == "linux" {
		return h.finish(nil)
	}
	if err := h.flush(); err != nil {
		h.node.closeLink(link)
		return nil, err
	}
	return h.finish(link)
}

// finish disposes of the detached connection: it becomes the tcp link,
// stays with an RDMA link, or gives way to shm's Unix socket.
func (h *handshake) finish(link transport.Link) (transport.Link, error) {
	if b, ok := link.(*bond.Bond); ok {
		return h.finishBond(b)
	}
	_ = h.raw.SetDeadline(time.Time{})
	switch h.peer.Transport {
	case nameTCP:
		return h.tcpLink()
	case nameSHM:
		h.close()
	default:
		// Middleboxes reset connections that stay silent, which would end the endpoint.
		// Probes that go unanswered do so only after an hour.
		if conn, ok := rawfd.Bare(h.raw); ok {
			_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 30 * time.Second, Count: 120})
		}
		if a, ok := link.(adopter); ok {
			a.Adopt()
		}
	}
	return link, nil
}

// tcpLink makes a link of the connection, which first sends what is held, or closes it.
func (h *handshake) tcpLink() (transport.Link, error) {
	shorter := h.mine.timeout
	if theirs := h.theirs.timeout; shorter <= 0 || theirs > 0 && theirs < shorter {
		shorter = theirs
	}
	if shorter > 0 {
		tcp.LimitBackoff(h.conn, shorter)
	}
	link, err := tcp.NewAfter(h.conn, h.afterHeld(nil))
	if err != nil {
		h.close()
	}
	return link, err
}
