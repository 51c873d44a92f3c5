//go:build unix

package fault

import (
	"os"

	"golang.org/x/sys/unix"
)

// nextMapping returns about where the system places a mapping.
func nextMapping() uint64 {
	size := uintptr(os.Getpagesize())
	p, err := unix.MmapPtr(-1, 0, nil, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		_ = unix.MunmapPtr(p, size)
	}
	return uint64(uintptr(p))
}
