package move

// A staged buffer in a file is read (file_out.go) and written (file_in.go) by a few jobs at a time.

import (
	"bytes"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/mem/layout"
)

const (
	// maxFilePiece is the most that one job reads or writes.
	maxFilePiece = file.PipeSize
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
		p.offload(j.work, func() {
			files.running--
			j.done()
			p.startFileJobs()
		})
	}
}

// Preload returns the buffer to send. A short one in a file becomes one in memory if no
// disk is needed for that, and then has every protocol to choose from.
func (t *Transfer) Preload() layout.Buffer {
	if t.inFile() && t.end <= maxCachedRead {
		if t.loaded = t.readCached(0, t.end); t.loaded != nil {
			t.stage = nil
			t.Buf.Reset(layout.Bytes(t.loaded))
		}
	}
	return t.Buf.Buffer()
}

// readCached returns n bytes of the file in one of the shard's buffers, or nil.
func (t *Transfer) readCached(off, n int) []byte {
	buffers := &t.path.Conn.Env.Buffers
	data := buffers.Get(n)
	if !t.stage.file.ReadCached(data, off) {
		buffers.Put(data)
		return nil
	}
	return data
}

// Stage copies as much of data as fits into a buffer that is staged, and later calls
// done. It does not keep data, and works after the endpoint has ended.
func (p *Path) Stage(buf layout.Buffer, data []byte, done func(error)) {
	data = data[:min(len(data), buf.Len())]
	if buf.OnGPU() {
		var c layout.Cursor
		c.Reset(buf)
		p.Write(region.OfGPU(buf), &c, 0, data, &upload{done})
		return
	}
	var err error
	data = bytes.Clone(data)
	p.offloadFile(func() { err = buf.File().Write(data, 0) }, func() { done(err) })
}

type upload struct{ done func(error) }

func (u *upload) Copied(err error) { u.done(err) }
