//go:build unix

package simnic

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func mapFile(fd, size int) (b []byte, unmap func(), err error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, nil, fmt.Errorf("dma-buf %d: %w", fd, err)
	}
	if st.Size < int64(size) {
		return nil, nil, fmt.Errorf("dma-buf %d has %d bytes, not %d", fd, st.Size, size)
	}
	b, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return b, func() { _ = unix.Munmap(b) }, err
}
