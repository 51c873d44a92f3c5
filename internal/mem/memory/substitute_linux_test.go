package memory

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestPeersSeeASubstitutedFile(t *testing.T) {
	for _, size := range []int{page, 64 << 20} {
		s := newSegment(t, size)
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		if err != nil {
			t.Fatal(err)
		}
		if Substitute(s.Data, fd) == nil {
			t.Error("an empty file was accepted")
		}
		if _, err := unix.Pwrite(fd, []byte{7}, int64(page+size-1)); err != nil {
			t.Fatal(err)
		}
		if err := Substitute(s.Data, fd); err != nil {
			t.Fatal(err)
		}
		CloseFD(fd)
		v, err := Locate(s.Data).Map(size)
		if err != nil {
			t.Fatal(err)
		}
		if s.Data[0] = 1; !v.Live() || v.Data[0] != 1 || v.Data[size-1] != 7 {
			t.Error("the view is other memory")
		}
		v.Release()
		s.Release()
	}
}
