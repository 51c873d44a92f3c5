package transport

import "github.com/weft-hpc/weft/internal/mem/file"

// A Splicer is a [Link] that may be able to send a file's pages without copying them.
type Splicer interface {
	// CanSplice reports whether Splice may be called. It does not change.
	CanSplice() bool
	// Splice is Gather for the next n bytes of a pipe. The link refers to the file's
	// pages until the peer has received the frame.
	Splice(h Header, from *file.Pipe, n int) bool
}

// SplicerOf returns l if it can splice, and otherwise nil.
func SplicerOf(l Link) Splicer {
	if s, ok := l.(Splicer); ok && s.CanSplice() {
		return s
	}
	return nil
}
