package weft

import (
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/transport"
)

// Calls return these wrapped, with the operation and the peer; test for them with [errors.Is].
var (
	// ErrClosed means that this side has closed the object. It also matches [net.ErrClosed].
	ErrClosed = transport.ErrClosed

	// ErrPeerLost means that the peer died, aborted, fell silent for
	// [Config.PeerTimeout] or broke the protocol.
	ErrPeerLost = transport.ErrPeerLost

	// ErrCanceled means that the other side gave up this transfer.
	ErrCanceled = transport.ErrCanceled

	// ErrNotRun means that a call's handler did not run and never will, so the call is
	// safe to repeat anywhere: the server was shutting down, overloaded or without a
	// handler, or the call never left. In the last case the error matches its cause too.
	ErrNotRun = msg.ErrNotRun

	// ErrTruncated means that the buffer was filled and the rest of the message
	// dropped. [Status.Len] is the full length.
	ErrTruncated = transport.ErrTruncated

	// ErrAccess means a bad or revoked key, a missing right, a range out of
	// bounds or a misaligned atomic.
	ErrAccess = transport.ErrAccess

	// ErrAuth means that a secret, a certificate or [Config.Admit] refused the connection.
	ErrAuth = transport.ErrAuth

	// ErrVersion means that the two sides share no version of the wire protocol.
	ErrVersion = transport.ErrVersion
)
