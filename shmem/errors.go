package shmem

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft"
)

// A kindError has its own text and matches one of weft's errors.
type kindError struct {
	kind error
	text string
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }

func errorOf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

var (
	errClosed       = errorOf(weft.ErrClosed, "this PE has been closed")
	errTeamClosed   = errorOf(weft.ErrClosed, "the team has been closed")
	errFreed        = errorOf(weft.ErrClosed, "the array has been freed")
	errLockFreed    = errorOf(weft.ErrClosed, "the lock has been freed")
	errNoArray      = errorOf(weft.ErrClosed, "the array was never allocated")
	errNoTeam       = errorOf(weft.ErrClosed, "this PE is not a member of the team")
	errOtherVersion = errorOf(weft.ErrVersion, "some PE runs another version of package shmem")
	errNoFunction   = errors.New("the function is nil")
	errRevoked      = errors.New("its memory is gone")
)

// lost is the error of a job that has lost a PE.
func lost(rank int, why string) error {
	return errorOf(weft.ErrPeerLost, "lost rank %d: %s", rank, why)
}

// named puts the public call's name in front of its error, if it has one.
func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{name, err}
}

// A callError is simple enough for named to inline.
type callError struct {
	name string
	err  error
}

func (e *callError) Error() string { return "shmem: " + e.name + ": " + e.err.Error() }
func (e *callError) Unwrap() error { return e.err }
