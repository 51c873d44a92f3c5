package shm

import (
	"fmt"
	"math/bits"
	"os"
	"sync"
	"unsafe" // to lay a segment over its mapping

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	slotCount   = 512
	maxInline   = 40
	ticketCount = 1024
	maxFrame    = 64 << 10

	// longFrom is the shortest payload that goes on into the far part of a ring.
	longFrom = 512
	// A payload of alignedFrom bytes starts on a page of its own. Processors read ahead to
	// the end of a page, and would take from the producer the lines that it is filling.
	alignedFrom, alignment = 12 << 10, 4 << 10
)

// ringSize is how many bytes a ring has for payloads.
const ringSize = 1 << 20

// A lap says how much of a ring long payloads go round in. A core reads faster from the cache
// that it shares with the writer than from the writer's own, so one stream needs a lap that
// outgrows the latter. Many streams need laps that together fit the former, and so does a
// message whose own buffers fill it.
type lap uint8

const (
	wide lap = iota
	narrow

	narrowSize = 256 << 10
	lapShift   = 31 // where a slot's length says which it is
)

const segmentSize = int(unsafe.Sizeof(segment{}))

// Each side makes one segment, and both map both. It holds the frames that its
// maker sends and the tickets that its maker issues, in the host's byte order.
// Words with different writers lie 128 bytes apart, because processors fetch
// cache lines in pairs.
//
//	offset   field      set by    meaning
//	     0   consumed   peer      slots (low half) and data bytes (high half) read so far
//	   128   asleep     peer      1: ring the doorbell after the next frame
//	   256   wantRoom   maker     1: ring the doorbell when consumed moves
//	   384   writing    peer      the ticket under which it is writing to the maker
//	   392   vectors    peer      that write's two remote iovecs
//	   424   list       peer      or the remote iovecs of its list, which may also read
//	  4096   tickets    maker     1024 words: each a ticket that stands, or zero
//	 32768   slots      maker     512 slots
//	 65536   data       maker     payloads too long for a slot: 1 MiB
//
// Whoever rings clears the flag that asked for it. Pages count as memory only
// once touched, and data starts on a page boundary for pages of up to 64 KiB.
type segment struct {
	consumed uint64
	_        [120]byte
	asleep   uint32
	_        [124]byte
	wantRoom uint32
	_        [124]byte
	writing  uint64
	vectors  [2]remoteVector
	list     [transport.MaxPeerPieces + 1]remoteVector
	_        [4096 - 392 - 2*(transport.MaxPeerPieces+3)*bits.UintSize/8]byte
	tickets  [ticketCount]uint64
	_        [32768 - 4096 - 8*ticketCount]byte
	slots    [slotCount]slot
	data     [ringSize]byte
}

// A remoteVector is an iovec that points into another process.
type remoteVector struct{ base, length uintptr }

// A slot is one cache line and one frame:
//
//	0                                       8       16      24               64
//	+---------------------------------------+-------+-------+----------------+
//	| word                                  |   A   |   B   | inline payload |
//	+---------------------------------------+-------+-------+----------------+
//	bits 0-7 op, 8-15 stamp, 16-31 aux, 32-62 length, 63 narrow
//
// Storing word publishes the slot. A longer payload lies in data, where
// lap.place says, and so does a [bundle].
type slot struct {
	word, a, b uint64
	inline     [maxInline]byte
}

// stamp tells the nth frame from the one that held its slot a lap earlier, and
// from fresh memory.
func stamp(n uint32) uint8 { return uint8(n/slotCount + 1) }

// place returns where a payload starts and ends, given where the last one
// ended. Positions count every byte since the start and wrap at 2^32. A payload
// takes whole cache lines, and skips the end of the ring rather than straddle it.
// Short ones always turn back where a narrow lap ends, so that they touch no more pages.
func (p lap) place(last uint32, length int) (start, end uint32) {
	size := (uint32(length) + cpu.CacheLine - 1) &^ (cpu.CacheLine - 1)
	// The second test keeps this a branch. With a conditional move, the consumer's processor
	// could not guess where a payload starts, and fetch it while the slot is still on its way.
	if length >= alignedFrom && last%alignment != 0 {
		last += alignment - last%alignment
	}
	at := offset(last)
	if left := ringSize - at; size > left || size > narrowSize-at && (length < longFrom || p == narrow) {
		last += left
	}
	return last, last + size
}

// offset returns where in data a position lies.
func offset(position uint32) uint32 { return position % ringSize }

// sizeSeals keep the peer from shrinking a segment, which would crash this process.
const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// createSegment returns a mapped segment and its descriptor.
func createSegment() (*segment, int, error) {
	fd, err := unix.MemfdCreate("weft-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, -1, os.NewSyscallError("memfd_create", err)
	}
	var s *segment
	if err = os.NewSyscallError("ftruncate", unix.Ftruncate(fd, int64(segmentSize))); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals)
		err = os.NewSyscallError("sealing a memfd", err)
	}
	if err == nil {
		s, err = mapSegment(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, -1, err
	}
	return s, fd, nil
}

// mapSegment maps fd, if no access to it can ever fault.
func mapSegment(fd int) (*segment, error) {
	// The seals come first: only then is the size final.
	if seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || seals&sizeSeals != sizeSeals {
		return nil, fmt.Errorf("%w: its ring is not a sealed memfd", transport.ErrProtocol)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	if stat.Size != int64(segmentSize) {
		return nil, fmt.Errorf("%w: its ring has %d bytes, not %d", transport.ErrProtocol, stat.Size, segmentSize)
	}
	if err := memory.ForRing.Claim(segmentSize); err != nil {
		return nil, fmt.Errorf("mapping a ring: %w", err)
	}
	p, err := unix.MmapPtr(fd, 0, nil, uintptr(segmentSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		memory.ForRing.Return(segmentSize)
	}
	return (*segment)(p), os.NewSyscallError("mmap", err)
}

func (s *segment) unmap() {
	if s != nil {
		_ = unix.MunmapPtr(unsafe.Pointer(s), uintptr(segmentSize))
		memory.ForRing.Return(segmentSize)
	}
}

// unmapping lets one goroutine at a time wait for the kernel, which would give each a thread.
var unmapping sync.Mutex

// unmapLater frees segments, which may be nil, on a goroutine that holds no shard's lock.
// Unmapping stops every processor that runs this process, and waits for its page faults.
func unmapLater(segments ...*segment) {
	go func() {
		unmapping.Lock()
		defer unmapping.Unlock()
		for _, s := range segments {
			s.unmap()
		}
	}()
}

// Probe says why shared memory is unusable here, or returns nil.
func Probe() error {
	s, fd, err := createSegment()
	if err != nil {
		return err
	}
	s.unmap()
	return unix.Close(fd)
}
