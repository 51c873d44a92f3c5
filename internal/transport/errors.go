package transport

import (
	"errors"
	"net"
)

// The errors that package weft exports and documents.
var (
	ErrClosed    error = closedError{}
	ErrPeerLost        = errors.New("peer lost")
	ErrCanceled        = errors.New("transfer canceled by the peer")
	ErrTruncated       = errors.New("message truncated")
	ErrAccess          = errors.New("access denied")
	ErrAuth            = errors.New("authentication failed")
	ErrVersion         = errors.New("incompatible wire version")
)

var (
	// ErrProtocol means that the peer sent something that no correct peer sends.
	ErrProtocol = errors.New("peer broke the protocol")
	// ErrRevoked means that the peer has taken a ticket back.
	ErrRevoked = errors.New("ticket revoked")
	// ErrInterrupted ends one RDMA atomic whose lane failed, while the link lives on.
	ErrInterrupted = errors.New("its lane failed, and its outcome is unknown")
	// ErrUnreachable ends one RDMA put or get of a device's memory that no lane can
	// do, while the link lives on. Some of its bytes may have moved.
	ErrUnreachable = errors.New("no lane reaches the memory at both ends")
	// ErrDenied means that the system refuses to copy between the two processes.
	ErrDenied = errors.New("cross-process copy denied")
)

type closedError struct{}

func (closedError) Error() string        { return "already closed" }
func (closedError) Is(target error) bool { return target == net.ErrClosed }
