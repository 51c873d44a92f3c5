// Package weftgrpc runs the code that protoc-gen-go-grpc generates, unchanged, over
// weft's calls. There is no HTTP/2, so both sides must use this package.
//
// A [Server] takes the place of a grpc.Server, and a [Client] that of a grpc.ClientConn.
// Metadata, status codes and details, deadlines, cancellation, call options, interceptors
// and stats handlers mean what they mean in gRPC. Listening, security and stopping are
// the worker's: see [weft.Worker.Listen], [weft.Config] and [weft.Worker.Shutdown].
//
// On the workers that it is given, the package takes the handler ids from 0xfff0 up,
// and the tag 0xfff0<<48.
package weftgrpc

import "github.com/weft-hpc/weft"

// A unary RPC is one call. A stream is a call that stays unanswered until the handler
// returns, while its messages travel beside it as active messages.
const (
	idUnary uint16 = 0xfff0 + iota
	idStream
	idToServer
	idToClient
)

// idleTag is never sent. See [pipe.await].
const idleTag weft.Tag = 0xfff0 << 48
