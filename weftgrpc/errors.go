package weftgrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

var errClientClosed = status.Error(codes.Canceled, "weftgrpc: the client or its worker is closed")

func errTooLong(size, limit int) error {
	return status.Errorf(codes.ResourceExhausted, "weftgrpc: received message larger than max (%d vs. %d)", size, limit)
}

// A causedError is a status that keeps the error of weft's behind it, so that a caller
// can ask errors.Is(err, weft.ErrNotRun).
type causedError struct {
	status *status.Status
	cause  error
}

func (e *causedError) Error() string              { return e.status.Err().Error() }
func (e *causedError) GRPCStatus() *status.Status { return e.status }
func (e *causedError) Unwrap() error              { return e.cause }

// transportError gives an error of weft's or of a context the code that gRPC would.
func transportError(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Unavailable
	_, failed := errors.AsType[*weft.CallError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(context.DeadlineExceeded).Err()
	case errors.Is(err, context.Canceled):
		return status.FromContextError(context.Canceled).Err()
	case errors.Is(err, weft.ErrClosed):
		code = codes.Canceled
	case failed:
		code = codes.Internal
	}
	s := status.New(code, err.Error())
	if errors.Is(err, weft.ErrNotRun) {
		return &causedError{s, err}
	}
	return s.Err() // The cause could match io.EOF, which on a stream means success.
}

// handlerStatus returns the status that a handler's error stands for.
func handlerStatus(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}
