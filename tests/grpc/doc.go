// Package grpc tests weftgrpc with software that others have written for gRPC. It is a
// module of its own, so that users of weftgrpc inherit none of these dependencies.
package grpc
