package engine

import (
	"errors"
	"fmt"
	"io"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

var (
	errEnded       = errors.New("weft: wait: the request has already ended")
	errWaited      = errors.New("weft: wait: another goroutine is waiting for this request")
	errNoneLeft    = errors.New("weft: wait: no request is left")
	errConsumed    = errors.New("the message has already been read or discarded")
	errAdmitting   = errors.New("the endpoint cannot be used until Admit has returned")
	errForeign     = errors.New("Match.From is an endpoint of another worker")
	errNoCondition = errors.New("the condition is nil")
	errShutdown    = errors.New("the stream is closed for writing")

	errPeerClosed   = fmt.Errorf("the peer closed the endpoint: %w", io.EOF)
	errPeerGaveUp   = fmt.Errorf("%w: %w", transport.ErrCanceled, errPeerClosed)
	errNotAKey      = fmt.Errorf("%w: this is not a key, or not all of one", transport.ErrAccess)
	errRemoteClosed = fmt.Errorf("the remote region is %w", transport.ErrClosed)
	errMemoryClosed = fmt.Errorf("the region that holds the buffer is %w", transport.ErrClosed)
)

// describe names the operation and, if there is one, the peer.
func describe(operation string, e *Endpoint, err error) error {
	if e == nil {
		return fmt.Errorf("weft: %s: %w", operation, err)
	}
	return fmt.Errorf("weft: %s, peer %v: %w", operation, e.peer.Remote, err)
}

var refusals = [...]string{
	wire.NoRegion:    "the key is wrong or its region is closed",
	wire.NoRight:     "the region does not grant this kind of access",
	wire.OutOfBounds: "the range is outside the region",
	wire.Misaligned:  "the word is not aligned to its size",
	wire.NoDevice:    "the region's atomics need an RDMA device that reaches its owner",
}

// refusal explains the result of a one-sided operation.
func refusal(r wire.Result) error {
	switch {
	case r == wire.OK:
		return nil
	case int(r) < len(refusals) && refusals[r] != "":
		return fmt.Errorf("%w: %s", transport.ErrAccess, refusals[r])
	}
	return fmt.Errorf("%w: refused with code %d", transport.ErrAccess, r)
}

func outside(off, n, size int) error {
	return fmt.Errorf("%w: %d bytes at offset %d are outside a region of %d", transport.ErrAccess, n, off, size)
}

// broke ends an endpoint whose peer sent what no correct peer sends.
func (e *Endpoint) broke(what string) {
	err := fmt.Errorf("%w: %w: %s", transport.ErrPeerLost, transport.ErrProtocol, what)
	e.w.log.Warn("dropping a peer", "peer", e.peer.Remote, "reason", err)
	e.Fail(err)
}
