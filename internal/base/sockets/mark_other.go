//go:build !linux

package sockets

import "io"

// Mark does nothing, since the C libraries need Linux.
func Mark(io.Closer) {}
