// Package wireup listens, dials, authenticates and agrees on a transport. It
// hands the engine links that have been shown to reach the peer, unstarted.
//
// Nothing here may be called with the lock of the worker's [poll.Set] held,
// except the methods of a [Listener]. docs/wire-format.md describes the handshake.
package wireup

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Peer is the authenticated other end of a link.
type Peer struct {
	ID            [16]byte
	Transport     string
	Local, Remote net.Addr // of the TCP connection that carried the handshake
	TLS           *tls.ConnectionState
	Timeout       time.Duration // the peer's PeerTimeout; negative: never
	RoundTrip     time.Duration // of the path that the handshake took; zero if it is unknown
	Stream        bool          // The peer has dialled for the stream.
}

// A Node makes the connections of one worker.
type Node struct {
	settings  config.Settings
	set       *poll.Set
	log       *slog.Logger
	id        [16]byte
	networks  interfaceSet
	limits    limits
	device    device
	events    events
	lanes     lanes
	lookup    func(ctx context.Context, host string) ([]net.IPAddr, error)
	serverTLS *tls.Config

	mu      sync.Mutex // orders running.Add before running.Wait
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	turns   turns

	connecting atomic.Int32 // It counts the dials and the incoming handshakes that are under way.
}

// limits bound what connecting may cost.
type limits struct {
	dial      time.Duration // a whole Dial, unless PeerTimeout is longer
	answer    time.Duration // a dialler's first wait for the listener's greeting
	greet     time.Duration // from accepting a connection until it has authenticated
	negotiate time.Duration // from then until the transport is proved
	prove     time.Duration // waiting for a transport that another could replace
	grace     time.Duration // how long a stranger is safe from being dropped for room, or taken for another protocol's client
	overtake  time.Duration // waiting for an earlier handshake whose welcome cannot be written
	strangers int           // connections of one listener that have not authenticated
	turns     int           // handshakes under way with one address
}

var defaultLimits = limits{
	dial:      5 * time.Second,
	answer:    1500 * time.Millisecond,
	greet:     10 * time.Second,
	negotiate: 30 * time.Second,
	prove:     2 * time.Second,
	grace:     500 * time.Millisecond,
	overtake:  2 * time.Second,
	strangers: 2048,
	turns:     256,
}

// New returns a node for resolved settings. It fails if Transports names only
// what cannot work here, or Interfaces only what does not exist.
func New(s config.Settings, set *poll.Set) (*Node, error) {
	if s.Encrypt && s.TLS == nil {
		s.TLS = throwAwayTLS()
	}
	n := &Node{settings: s, set: set, log: s.Logger, limits: defaultLimits, serverTLS: serverTLS(s.TLS)}
	n.events.init()
	n.lookup = func(ctx context.Context, host string) ([]net.IPAddr, error) {
		return net.DefaultResolver.LookupIPAddr(ctx, host) // which a program may replace later
	}
	n.device.open = openFabric
	_, _ = rand.Read(n.id[:]) // never fails
	if err := n.resolveInterfaces(); err != nil {
		return nil, err
	}
	if err := n.checkTransports(); err != nil {
		return nil, err
	}
	if err := n.prepareSocketDir(); err != nil {
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n, nil
}

func (n *Node) checkTransports() error {
	var reasons []string
	for _, name := range n.settings.Transports {
		st := n.status(name)
		if st.Usable {
			return nil
		}
		reason := name + ": " + st.Reason
		if st.Fix != "" {
			reason += " (" + st.Fix + ")"
		}
		reasons = append(reasons, reason)
	}
	if reasons == nil {
		return nil
	}
	return fmt.Errorf("no transport that Transports (%s) names is usable: %s",
		config.EnvTransports, strings.Join(reasons, "; "))
}

// ID returns the worker's random identity.
func (n *Node) ID() [16]byte { return n.id }

// enter counts work that Close must wait for, unless the node is closed.
func (n *Node) enter() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return transport.ErrClosed
	}
	n.running.Add(1)
	return nil
}

// Close ends listeners, dials and handshakes and waits for them. It does not
// wait for a call of admit, whose link it closes and whose start will get nil.
func (n *Node) Close() {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.running.Wait()
}

func (n *Node) closeLink(link transport.Link) {
	if link != nil {
		n.set.LockBetweenPolls()
		defer n.set.Mu.Unlock()
		link.Close()
	}
}

// excluded returns why the settings rule a transport out, or nil.
func (n *Node) excluded(name string) error {
	switch s := n.settings; {
	case s.Names(name):
		return nil
	case s.Transports != nil:
		return fmt.Errorf("not among Transports (%s)", strings.Join(s.Transports, ","))
	case name == nameMLX5:
		return errors.New("experimental, so used only when Transports names it")
	case name == nameRC && s.TLS != nil:
		return errors.New("not encrypted, so with Encrypt or TLS it is used only when Transports names it")
	}
	return nil
}
