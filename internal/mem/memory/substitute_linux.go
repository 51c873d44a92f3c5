package memory

import (
	"errors"
	"fmt"
	"unsafe" // a mapping is replaced where it lies

	"golang.org/x/sys/unix"
)

// Substitute puts the caller's memfd behind the segment whose Data this is, which nobody
// may have used or shared yet. The file must allow sealing, and hold an unused page
// and then the data. The caller keeps its descriptor and its mappings.
func Substitute(data []byte, fd int) error {
	own, ok := descriptors.Load(Address(data))
	var st unix.Stat_t
	if !ok || own.(int) < 0 || unix.Fstat(fd, &st) != nil || st.Size != int64(fileSize(len(data))) {
		return errors.New("the file does not fit the segment")
	}
	start := unsafe.Add(unsafe.Pointer(unsafe.SliceData(data)), -page)
	if _, err := unix.MmapPtr(fd, 0, start, uintptr(st.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
		return fmt.Errorf("mapping a memfd: %w", err)
	}
	span{bytes: unsafe.Slice((*byte)(start), page)}.liveWord().Store(1)
	return errors.Join(unix.Fchmod(fd, 0o600), seal(fd, false), unix.Dup3(fd, own.(int), unix.O_CLOEXEC))
}
