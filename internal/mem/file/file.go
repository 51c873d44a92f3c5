// Package file reads and writes the ranges of files that serve as buffers. Whatever
// may wait for a disk says so, and must not run under a shard's lock.
package file

import (
	"errors"
	"fmt"
	"io"
	"syscall"
)

// A File is what is needed of an [os.File], which package os sometimes wraps.
type File interface {
	io.ReaderAt
	io.WriterAt
	syscall.Conn
}

// A Range is the bytes of a file from Off on. Its methods take positions in the range.
type Range struct {
	File File
	Off  int64
}

// Read fills dst, and may wait for a disk.
func (r Range) Read(dst []byte, at int) error {
	n, err := r.File.ReadAt(dst, r.Off+int64(at))
	if errors.Is(err, io.EOF) { // which callers would take for the peer's close
		return fmt.Errorf("the file has no byte at offset %d: %w", r.Off+int64(at+n), io.ErrUnexpectedEOF)
	}
	return err
}

// Write stores src, and may wait for a disk.
func (r Range) Write(src []byte, at int) error {
	_, err := r.File.WriteAt(src, r.Off+int64(at))
	return err
}

// PipeSize is the most that a [Pipe] holds.
const PipeSize = 1 << 20
