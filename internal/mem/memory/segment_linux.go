package memory

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe" // the live word is in mapped memory

	"golang.org/x/sys/unix"
)

// A file that cannot shrink cannot make its mappings fault.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

var page = os.Getpagesize()

// fileSize returns the length of the file behind a segment of size bytes.
func fileSize(size int) int { return page + (size+page-1)&^(page-1) }

func (s span) liveWord() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&s.bytes[0])) }

func (s span) data(size int) []byte { return s.bytes[page : page+size : page+size] }

// NewSegment returns size zeroed bytes. If the system forbids such a memfd, or the
// process has too many mappings, they are private. With peersOnlyRead, no other mapping
// can ever change them.
func NewSegment(size int, peersOnlyRead bool) (*Segment, error) {
	// Shared pages are not counted until they are touched, and by then it is too
	// late for an error.
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		total := (uint64(info.Totalram) + uint64(info.Totalswap)) * uint64(info.Unit) //nolint:unconvert // 32 bits on some systems
		if uint64(size) > total {
			return nil, fmt.Errorf("this host has %d bytes of memory: %w", total, unix.ENOMEM)
		}
	}
	fd, err := newFile(fileSize(size))
	if err != nil {
		return nil, err
	}
	s := &Segment{FD: fd}
	s.keepers.Store(1)
	if fd < 0 {
		s.span, err = space.take(fileSize(size))
	} else if s.span, err = space.takeFile(fileSize(size), fd, unix.MAP_SHARED); err != nil {
		closeFile(fd, fileSize(size))
	}
	if err != nil {
		return nil, err
	}
	s.Data = s.span.data(size)
	if err := seal(fd, peersOnlyRead); err != nil {
		s.Release()
		return nil, fmt.Errorf("sealing a memfd: %w", err)
	}
	s.span.liveWord().Store(1)
	s.filling = watchFilling(s.span)
	descriptors.Store(Address(s.Data), fd)
	segments.Store(Address(s.Data), s)
	return s, nil
}

// newFile returns -1 if no memfd of this size can be had and mapped.
func newFile(size int) (int, error) {
	if int64(size) > limitOf(unix.RLIMIT_FSIZE) || forSegment.Claim(size) != nil {
		return -1, nil //nolint:nilerr // private memory will do
	}
	fd, err := createFile(size)
	if fd < 0 {
		forSegment.Return(size)
	}
	return fd, err
}

func closeFile(fd, size int) {
	CloseFD(fd)
	forSegment.Return(size)
}

func createFile(size int) (int, error) {
	fd, err := unix.MemfdCreate("weft-region", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOSYS) {
		return -1, nil
	}
	if err != nil {
		return -1, fmt.Errorf("memfd_create: %w", err)
	}
	// Otherwise any user could open a read-only descriptor again, for writing.
	_ = unix.Fchmod(fd, 0o600)
	if err = unix.Ftruncate(fd, int64(size)); err != nil {
		CloseFD(fd)
		return -1, fmt.Errorf("sizing a memfd: %w", err)
	}
	return fd, nil
}

// seal follows the owner's mapping, which stays writable.
func seal(fd int, againstWrites bool) error {
	if fd < 0 {
		return nil
	}
	if againstWrites {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE) // from Linux 5.1 on
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	return err
}

// WithReadOnlyFD returns what use does for such a descriptor, or false if there can be none.
func (s *Segment) WithReadOnlyFD(use func(fd int) bool) bool {
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", s.FD), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer CloseFD(fd)
	return use(fd)
}

// Release revokes every view and frees the memory, without waiting for anyone.
// Data is garbage from then on. A file that is sealed against writes keeps its pages
// until the peers have unmapped it.
func (s *Segment) Release() {
	descriptors.Delete(Address(s.Data))
	segments.Delete(Address(s.Data))
	s.span.liveWord().Store(0)
	s.letGo()
}

// segments maps the address of each live segment's data to the segment.
var segments sync.Map

// Keep leaves the bytes of the segment whose Data this is in place, even after its Release,
// until letGo has been called, once. It must not run at the same time as that Release.
func Keep(data []byte) (letGo func()) {
	found, _ := segments.Load(Address(data))
	s, ok := found.(*Segment)
	if !ok {
		return func() {}
	}
	s.keepers.Add(1)
	return s.letGo
}

func (s *Segment) letGo() {
	if s.keepers.Add(-1) > 0 {
		return
	}
	s.filling.stop()
	all := s.span.bytes
	if s.FD < 0 {
		_ = unix.Madvise(all, unix.MADV_DONTNEED) // on failure the pages go with their area
		space.giveBack(s.span)
		return
	}
	detached := blank(all)
	_ = unix.Fallocate(s.FD, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(all)))
	closeFile(s.FD, len(all))
	if detached {
		space.giveBack(s.span)
	}
}

// Map returns a view of the segment of size bytes behind a peer's descriptor,
// which it closes. Stores to a view that is not writable stay in this process.
func Map(fd, size int, writable bool, use Use) (*View, error) {
	defer CloseFD(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, fmt.Errorf("fstat: %w", err)
	}
	got, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || got&seals != seals || int64(size) > st.Size || st.Size != int64(fileSize(size)) {
		return nil, errors.New("the peer's segment is not sealed at the size it states")
	}
	sharing := unix.MAP_PRIVATE | unix.MAP_NORESERVE
	if writable {
		sharing = unix.MAP_SHARED
	}
	if err := use.Claim(fileSize(size)); err != nil {
		return nil, err
	}
	s, err := space.takeFile(fileSize(size), fd, sharing)
	if err != nil {
		use.Return(fileSize(size))
		return nil, err
	}
	return &View{Data: s.data(size), live: s.liveWord(), span: s, use: use}, nil
}

// Release cuts the view off from the segment, once. Its addresses retire only after
// the garbage collector has shown that no access is under way.
func (v *View) Release() {
	if blank(v.span.bytes) {
		v.use.Return(len(v.span.bytes))
		space.linger(v.span)
		runtime.AddCleanup(v, space.collected, v.span)
	}
}

// CloseFD closes a descriptor that will not be mapped.
func CloseFD(fd int) { _ = unix.Close(fd) }
