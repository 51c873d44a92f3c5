package weft

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// network is what a stream's addresses and errors name. They are those of the TCP
// connection that carried the handshake.
const network = "tcp"

// A netError reads and matches as the error that package net gives in the same
// case, and also as weft's own.
type netError struct {
	like, own error
}

func (e netError) Error() string   { return e.like.Error() + " (" + e.own.Error() + ")" }
func (e netError) Unwrap() []error { return []error{e.like, e.own} }

// A closedError has exactly the words of [net.ErrClosed], since much code compares them.
type closedError struct{}

func (closedError) Error() string { return net.ErrClosed.Error() }
func (closedError) Unwrap() error { return ErrClosed }

// netCause returns the Err of the [net.OpError] for a stream's or listener's failed call.
func netCause(op string, err error) error {
	switch {
	case errors.Is(err, ErrClosed):
		return closedError{}
	case errors.Is(err, io.EOF):
		// Callers take io.EOF for success.
		return os.NewSyscallError(op, syscall.EPIPE)
	case !errors.Is(err, ErrPeerLost):
		return err
	case op == "write":
		return os.NewSyscallError(op, netError{syscall.EPIPE, netError{syscall.ECONNRESET, err}})
	}
	return os.NewSyscallError(op, netError{syscall.ECONNRESET, err})
}

func listenerError(op string, l net.Listener, err error) error {
	return &net.OpError{Op: op, Net: network, Addr: l.Addr(), Err: netCause(op, err)}
}

// setupError returns the error of DialConn or ListenConn.
func setupError(op string, err error) error {
	e := &net.OpError{Op: op, Net: network, Err: setupCause{err}}
	if inner, ok := errors.AsType[*net.OpError](err); ok && inner.Op == op {
		e.Addr = inner.Addr
		// Code written for package net asserts the types of these.
		if !errors.Is(err, ErrPeerLost) && !errors.Is(err, ErrAuth) && !errors.Is(err, ErrVersion) {
			e.Err = inner.Err
		}
	}
	return e
}

// A setupCause answers what [net.OpError] asks only of the error directly inside it.
type setupCause struct{ error }

func (e setupCause) Unwrap() error   { return e.error }
func (e setupCause) Temporary() bool { return e.Timeout() }

func (e setupCause) Timeout() bool {
	inner, ok := errors.AsType[net.Error](e.error)
	return ok && inner.Timeout()
}
