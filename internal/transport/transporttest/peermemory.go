package transporttest

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"unsafe" // a peer names memory by its address

	"github.com/weft-hpc/weft/internal/transport"
)

// Address returns how a peer names b, which stays in place until pin lets go.
func Address(b []byte, pin *runtime.Pinner) uint64 {
	pin.Pin(&b[0])
	return uint64(uintptr(unsafe.Pointer(&b[0])))
}

// memories returns the side that owns the buffers, and the one that copies.
func (p *pair) memories(able bool) (owner, peer transport.PeerMemory) {
	if owner, peer = p.a.Link.PeerMemory(), p.b.Link.PeerMemory(); owner == nil || !able {
		p.Skip("the link lacks this ability")
	}
	return owner, peer
}

// guarded returns n zero bytes, and a check that their neighbours are still zero.
func (p *pair) guarded(n int) (b []byte, check func()) {
	const margin = 64
	all := make([]byte, n+2*margin)
	return all[margin : margin+n : margin+n], func() {
		p.Helper()
		if !isZero(all[:margin]) || !isZero(all[margin+n:]) {
			p.Fatalf("a transfer of %d bytes wrote beside its buffer", n)
		}
	}
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

func testTickets(p *pair) {
	owner, peer := p.memories(true)
	if peer.Valid(0) {
		p.Error("the zero ticket is valid")
	}
	issued := map[transport.Ticket]bool{}
	for round := range 2 {
		var out []transport.Ticket
		for t := owner.Issue(); t != 0 && len(out) < 1<<16; t = owner.Issue() {
			if issued[t] {
				p.Fatalf("ticket %d was issued twice", t)
			}
			issued[t], out = true, append(out, t)
		}
		if len(out) == 0 {
			p.Fatalf("no ticket in round %d", round)
		}
		for _, t := range out {
			if !peer.Valid(t) || !owner.Revoke(t) || peer.Valid(t) || !owner.Revoke(t) {
				p.Fatalf("ticket %d must stand until it is revoked, which succeeds at once and again", t)
			}
		}
	}
	fresh := owner.Issue()
	for t := range issued {
		if peer.Valid(t) || !owner.Revoke(t) || !peer.Valid(fresh) {
			p.Fatalf("old ticket %d is mistaken for new ticket %d", t, fresh)
		}
	}
}

var copySizes = []int{1, 7, 4096, 4097, transport.MaxPeerCopy - 1, transport.MaxPeerCopy}

func testPeerRead(p *pair) {
	owner, peer := p.memories(p.b.Caps.PeerRead)
	var pin runtime.Pinner
	defer pin.Unpin()
	for _, n := range copySizes {
		src, t := Pattern(uint64(n), n), owner.Issue()
		dst, checkMargins := p.guarded(n)
		if _, err := peer.Read(t, Address(src, &pin), dst); err != nil || !bytes.Equal(dst, src) {
			p.Fatalf("Read of %d bytes: %v, or wrong bytes", n, err)
		}
		checkMargins()
		clear(dst)
		owner.Revoke(t)
		if touched, err := peer.Read(t, Address(src, &pin), dst); !errors.Is(err, transport.ErrRevoked) || !touched && !isZero(dst) {
			p.Fatalf("Read under a revoked ticket: touched %v, %v", touched, err)
		}
	}
	if _, err := peer.Read(owner.Issue(), 8, make([]byte, 8)); err == nil {
		p.Error("Read of memory that the peer does not have succeeded")
	}
}

func testPeerWrite(p *pair) {
	owner, peer := p.memories(p.a.Caps.PeerWrite)
	var pin runtime.Pinner
	defer pin.Unpin()
	for _, n := range copySizes {
		src, t := Pattern(uint64(n), n), owner.Issue()
		dst, checkMargins := p.guarded(n)
		if err := peer.Write(t, Address(dst, &pin), src); err != nil || !bytes.Equal(dst, src) {
			p.Fatalf("Write of %d bytes: %v, or wrong bytes", n, err)
		}
		checkMargins()
		clear(dst)
		if !owner.Revoke(t) {
			p.Fatal("Revoke waits for a write that has ended")
		}
		if err := peer.Write(t, Address(dst, &pin), src); !errors.Is(err, transport.ErrRevoked) || !isZero(dst) {
			p.Fatalf("Write under a revoked ticket: %v, or it wrote", err)
		}
	}
	t := owner.Issue()
	if err := peer.Write(t, 8, make([]byte, 8)); err == nil || !owner.Revoke(t) {
		p.Errorf("Write to memory that the peer does not have: %v, or its ticket cannot be revoked", err)
	}
}

func testPeerLists(p *pair) {
	owner, peer := p.memories(p.a.Caps.PeerWrite && p.b.Caps.PeerRead)
	var pin runtime.Pinner
	defer pin.Unpin()
	const size = transport.MaxPeerCopy / transport.MaxPeerPieces
	for _, count := range []int{1, 2, transport.MaxPeerPieces} {
		exposed, checkMargins := p.guarded(count * size)
		mine, t := Pattern(1, count*size), owner.Issue()
		list := make([]transport.Piece, count)
		for i := range list {
			list[i] = transport.Piece{Local: mine[i*size:][:size], Remote: transport.Target{Addr: Address(exposed[(count-1-i)*size:], &pin)}}
		}
		if err := peer.CopyList(t, list, true); err != nil || !bytes.Equal(exposed[:size], list[count-1].Local) {
			p.Fatalf("writing %d pieces: %v, or wrong bytes", count, err)
		}
		clear(mine)
		if err := peer.CopyList(t, list, false); err != nil || !bytes.Equal(mine, Pattern(1, count*size)) {
			p.Fatalf("reading %d pieces: %v, or wrong bytes", count, err)
		}
		checkMargins()
		clear(exposed)
		if !owner.Revoke(t) {
			p.Fatal("Revoke waits for a list that has ended")
		}
		if err := peer.CopyList(t, list, true); !errors.Is(err, transport.ErrRevoked) || !isZero(exposed) {
			p.Fatalf("a list under a revoked ticket: %v, or it wrote", err)
		}
	}
}

func testPeerClose(p *pair) {
	owner, peer := p.memories(true)
	var pin runtime.Pinner
	defer pin.Unpin()
	exposed, t := make([]byte, 64), owner.Issue()
	p.a.closeLink()
	if peer.Valid(t) || !owner.Revoke(t) {
		p.Error("a ticket outlives its link")
	}
	if err := peer.Write(t, Address(exposed, &pin), Pattern(0, 64)); err == nil || !isZero(exposed) {
		p.Errorf("Write after the owner's Close: %v, or it wrote", err)
	}
	if _, err := peer.Read(t, Address(exposed, &pin), make([]byte, 64)); err == nil {
		p.Error("Read after the owner's Close succeeded")
	}
}

// testShare passes files and takes them out of order, straight from Receive.
func testShare(p *pair) {
	owner, peer := p.memories(p.a.Caps.PeerMap)
	const files = 5
	for name := range uint64(files) {
		file, err := os.CreateTemp(p.TempDir(), "")
		must(p, err)
		must(p, file.Truncate(int64(name))) // its size tells it from the others
		if !owner.Share(name, int(file.Fd())) {
			p.Fatalf("Share(%d) failed", name)
		}
		must(p, file.Close())
	}
	taken := false
	p.b.OnFrame = func(transport.Header, []byte) bool {
		for _, name := range []uint64{3, 0, 4, 1, 2} {
			fd, ok := peer.Take(name)
			if !ok || sizeOf(fd) != int64(name) {
				p.b.Errorf("Take(%d): %v, or another file", name, ok)
			}
			if _, again := peer.Take(name); again {
				p.b.Errorf("Take(%d) succeeded twice", name)
			}
		}
		taken = true
		return true
	}
	p.both(func() error { return p.a.Send(transport.Header{}, nil) },
		func() error { return p.b.Await(func() bool { return taken }) })
	p.transfer(p.smallFrames, few) // Take must not have swallowed a wake-up
}

// sizeOf closes fd, and returns the size of its file or -1.
func sizeOf(fd int) int64 {
	file := os.NewFile(uintptr(fd), "shared")
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return -1
	}
	return info.Size()
}
