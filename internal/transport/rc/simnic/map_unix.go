//go:build unix

package simnic

import (
	"cmp"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// mapFile maps from the file's position on, so that a part of a file can stand for a dma-buf.
func mapFile(fd, size int) (b []byte, unmap func(), err error) {
	var st unix.Stat_t
	start, err := unix.Seek(fd, 0, io.SeekCurrent)
	if err := cmp.Or(err, unix.Fstat(fd, &st)); err != nil {
		return nil, nil, fmt.Errorf("dma-buf %d: %w", fd, err)
	}
	if st.Size-start < int64(size) {
		return nil, nil, fmt.Errorf("dma-buf %d has %d bytes, not %d", fd, st.Size-start, size)
	}
	b, err = unix.Mmap(fd, start, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return b, func() { _ = unix.Munmap(b) }, err
}
