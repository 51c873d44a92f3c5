package file

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// control calls f with the file's descriptor, unless the file is closed.
func (r Range) control(f func(fd int)) {
	if raw, err := r.File.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // a later Read says why it failed
	}
}

// ReadCached fills dst if that needs no disk, and reports whether it did.
func (r Range) ReadCached(dst []byte, at int) (filled bool) {
	r.control(func(fd int) {
		// A direct read waits for the disk even if it is told not to wait.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err == nil && flags&unix.O_DIRECT == 0 {
			n, _ := unix.Preadv2(fd, [][]byte{dst}, r.Off+int64(at), unix.RWF_NOWAIT)
			filled = n == len(dst)
		}
	})
	return filled
}

// A Pipe holds references to a file's pages on their way to a socket. It splits sendfile
// in two: Fill may wait for the disk, and what follows cannot. Whoever reads the socket
// sees the pages as they are by then, and not as they were.
type Pipe struct {
	out, in int
	held    int
}

// maxPipes keeps to a quarter of what a user may have before all new pipes become tiny.
const maxPipes = 16

// An empty pipe is kept for so long, since making one takes as long as sending 64 KiB.
const keptFor = 50 * time.Millisecond

var (
	pipes atomic.Int32
	spare struct {
		sync.Mutex
		pipes    []*Pipe
		expiring bool
	}
)

func takeSpare() *Pipe {
	spare.Lock()
	defer spare.Unlock()
	last := len(spare.pipes) - 1
	if last < 0 {
		return nil
	}
	p := spare.pipes[last]
	spare.pipes = spare.pipes[:last]
	return p
}

// NewPipe returns an empty pipe, or nil if there can be no more.
func NewPipe() *Pipe {
	if p := takeSpare(); p != nil {
		return p
	}
	var ends [2]int
	if pipes.Add(1) > maxPipes || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		pipes.Add(-1)
		return nil
	}
	p := &Pipe{out: ends[0], in: ends[1]}
	if _, err := unix.FcntlInt(uintptr(p.in), unix.F_SETPIPE_SZ, PipeSize); err != nil {
		p.destroy()
		return nil
	}
	return p
}

// Fill gives an empty pipe up to n bytes of r, and may wait for a disk. If it gives
// none, the file cannot be spliced or has an error, which Read would tell.
func (p *Pipe) Fill(r Range, at, n int) {
	r.control(func(fd int) {
		off := r.Off + int64(at)
		got, _ := unix.Splice(fd, &off, p.in, nil, min(n, PipeSize), 0)
		p.held = max(0, int(got))
	})
}

// Len returns how many bytes the pipe holds.
func (p *Pipe) Len() int { return p.held }

// SpliceTo passes up to n bytes to a socket that does not block, and returns how many.
// It leaves errors for a later write to find.
func (p *Pipe) SpliceTo(socket, n int) int {
	sent, _ := unix.Splice(p.out, nil, socket, nil, n, unix.SPLICE_F_NONBLOCK)
	n = max(0, int(sent))
	p.held -= n
	return n
}

// Drain copies out the next len(dst) bytes, which the pipe holds.
func (p *Pipe) Drain(dst []byte) error {
	for len(dst) > 0 {
		n, err := unix.Read(p.out, dst)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return os.NewSyscallError("reading a pipe", err)
		case n == 0:
			return io.ErrUnexpectedEOF
		}
		dst, p.held = dst[n:], p.held-n
	}
	return nil
}

// Close drops what the pipe holds. The pipe may be nil.
func (p *Pipe) Close() {
	if p == nil {
		return
	}
	if p.held > 0 {
		p.destroy()
		return
	}
	spare.Lock()
	defer spare.Unlock()
	if spare.pipes = append(spare.pipes, p); !spare.expiring {
		spare.expiring = true
		time.AfterFunc(keptFor, destroySpares)
	}
}

func destroySpares() {
	spare.Lock()
	all := spare.pipes
	spare.pipes, spare.expiring = nil, false
	spare.Unlock()
	for _, p := range all {
		p.destroy()
	}
}

func (p *Pipe) destroy() {
	_, _ = unix.Close(p.out), unix.Close(p.in)
	pipes.Add(-1)
}
