package move

// Nothing waits for a disk under the lock. So a buffer in a file moves in pieces, which
// other goroutines read (file_out.go) and write (file_in.go) while the link goes on.

import (
	"bytes"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/mem/layout"
)

const (
	// filePiece is the most that one job reads or writes.
	filePiece = file.PipeSize
	// maxCachedRead is the most that is copied from the page cache under the lock.
	maxCachedRead = 512 << 10
	// maxFileJobs bounds the threads that one endpoint keeps waiting for disks.
	maxFileJobs = 4
)

// filePath is what the files of one endpoint share.
type filePath struct {
	jobs    list.List[*fileJob] // that have not started
	running int

	pieces, guesses int                  // read or being read: those that were asked for, and others
	starved         list.List[*Transfer] // wait to read one

	unwritten int                  // bytes that have been asked for and are not yet in their files
	throttled list.List[*Transfer] // wait to ask for more
}

// fileTransfer is what a transfer needs if its buffer is in a file. It is not pooled,
// so that a job which ends after the transfer can find that out.
type fileTransfer struct {
	file.Range
	ended   bool
	waiting list.Node[*Transfer] // in starved or throttled
	fileSource
	fileSink
}

type fileJob struct {
	work, done func()
	node       list.Node[*fileJob]
}

// offloadFile calls work without the lock, and then done with it.
func (p *Path) offloadFile(work, done func()) {
	j := &fileJob{work: work, done: done}
	p.files.jobs.Push(&j.node, j)
	p.startFileJobs()
}

func (p *Path) startFileJobs() {
	for files := &p.files; files.running < maxFileJobs && !files.jobs.Empty(); {
		j := files.jobs.Pop()
		files.running++
		p.Conn.Loop.Offload(j.work, func() {
			files.running--
			j.done()
			p.startFileJobs()
		})
		p.Conn.Loop.Offloaded()
	}
}

// InFile reports whether the buffer is in a file.
func (t *Transfer) InFile() bool { return t.file != nil }

// Staged is [layout.Buffer.Staged] for the transfer's buffer.
func (t *Transfer) Staged() bool { return t.InFile() || t.OnGPU() }

// Preload returns the buffer to send. A short one in a file becomes one in memory if no
// disk is needed for that, and then has every protocol to choose from.
func (t *Transfer) Preload() layout.Buffer {
	if t.file != nil && t.end <= maxCachedRead {
		if t.loaded = t.readCached(0, t.end); t.loaded != nil {
			t.file = nil
			t.Buf.Reset(layout.Bytes(t.loaded))
		}
	}
	return t.Buf.Buffer()
}

// readCached returns n bytes of the file in one of the shard's buffers, or nil.
func (t *Transfer) readCached(off, n int) []byte {
	buffers := &t.path.Conn.Env.Buffers
	data := buffers.Get(n)
	if !t.file.ReadCached(data, off) {
		buffers.Put(data)
		return nil
	}
	return data
}

// stopFile is part of Release. Reads that are under way are abandoned, and writes are waited for.
func (t *Transfer) stopFile() {
	t.file.ended = true
	t.file.waiting.Remove()
	t.dropPieces()
	t.dropUnwritten()
}

// Stage copies as much of data as fits into a buffer that is staged, and later calls
// done. It does not keep data, and works after the endpoint has ended.
func (p *Path) Stage(buf layout.Buffer, data []byte, done func(error)) {
	if !buf.InFile() {
		p.Upload(buf, data, done)
		return
	}
	var err error
	data = bytes.Clone(data[:min(len(data), buf.Len())])
	p.offloadFile(func() { err = buf.File().Write(data, 0) }, func() { done(err) })
}

// Conclude calls Moved once what the transfer has stored is in its buffer.
func (t *Transfer) Conclude() {
	if f := t.file; f != nil && f.writes > 0 {
		f.finishing = true
	} else {
		t.Finish()
	}
}
