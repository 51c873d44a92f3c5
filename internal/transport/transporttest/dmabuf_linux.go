package transporttest

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
)

// standInDMABuf registers a memfd under addresses that fault when touched. Only a
// simulated device takes one for a dma-buf.
func (p *pair) standInDMABuf(s *Side, size int) (names []byte, file *os.File, r transport.Registration) {
	page := os.Getpagesize()
	fd, err := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
	must(p, err)
	file = os.NewFile(uintptr(fd), "dma-buf")
	p.Cleanup(func() { _ = file.Close() })
	must(p, file.Truncate(int64(page+size)))
	names, err = unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(p, err)
	p.Cleanup(func() { _ = unix.Munmap(names) })
	r, err = s.Link.RDMA().Fabric().RegisterDMABuf(names, fd, uint64(page), allRights)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) {
		p.Skip(err)
	}
	must(p, err)
	p.Cleanup(r.Close)
	return names, file, r
}

func testDMABuf(p *pair) {
	const size = 10_000
	rdma, page := p.rdma(), int64(os.Getpagesize())
	here, local, key := p.standInDMABuf(p.a, 2*size)
	there, remote, exposed := p.standInDMABuf(p.b, size)
	want, got := Pattern(1, size), make([]byte, size)
	_, err := local.WriteAt(want, page)
	must(p, err)
	p.do(func(done transport.Completion) bool { return rdma.Put(here[:size], key, exposed.Target(there), done) })
	// A NIC may hand a reply as short as the last piece to the processor.
	p.moveList(rdma.GetList, []transport.Piece{
		{Local: here[size+8:], Remote: exposed.Target(there[8:])},
		{Local: here[size:][:8], Remote: exposed.Target(there)},
	}, key)
	for file, off := range map[*os.File]int64{remote: page, local: page + size} {
		if _, err := file.ReadAt(got, off); err != nil || !bytes.Equal(got, want) {
			p.Errorf("the wrong bytes at offset %d of a dma-buf (%v)", off, err)
		}
	}
}
