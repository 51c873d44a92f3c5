package weft

import (
	"io"
	"io/fs"
	"math"
	"os"
	"reflect"
	"sync"

	"github.com/weft-hpc/weft/internal/mem/file"
)

// An osFile is an [os.File], or the wrapper in which that passes itself to ReadFrom.
type osFile interface {
	file.File
	io.Seeker
	Stat() (fs.FileInfo, error)
}

// fileBuffers are larger than those of [io.Copy], which cost a frame and a system call for every 32 KiB.
var fileBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// ReadFrom implements [io.ReaderFrom]. A regular file goes as by sendfile where the transport
// has that, also behind an [io.LimitedReader] or [io.SectionReader].
func (c *conn) ReadFrom(r io.Reader) (written int64, err error) {
	onlyWriter := struct{ io.Writer }{c}
	part, ok := filePartOf(r)
	if !ok {
		return io.Copy(onlyWriter, r)
	}
	n, err := c.e.e.Stream.Splice(part.Range, int(min(part.size, math.MaxInt)))
	if written, err = int64(n), c.wrap("write", err); n > 0 {
		if skipErr := part.skip(written); err == nil {
			err = skipErr
		}
	}
	if err != nil {
		return written, err
	}
	buf := fileBuffers.Get().(*[256 << 10]byte)
	defer fileBuffers.Put(buf)
	rest, err := io.CopyBuffer(onlyWriter, struct{ io.Reader }{r}, buf[:])
	return written + rest, err
}

// A filePart is what a reader has yet to read of a regular file.
type filePart struct {
	file.Range
	size    int64
	seeker  io.Seeker
	limited *io.LimitedReader // or nil
}

func filePartOf(r io.Reader) (p filePart, ok bool) {
	limit := int64(math.MaxInt64)
	if p.limited, ok = r.(*io.LimitedReader); ok {
		r, limit = p.limited.R, p.limited.N
	}
	f, ok := r.(osFile)
	base, end := int64(0), int64(math.MaxInt64)
	if section, isSection := r.(*io.SectionReader); isSection {
		var outer io.ReaderAt
		outer, base, end = section.Outer()
		f, ok = outer.(*os.File)
	} else if _, bare := r.(*os.File); ok && !bare {
		ok = reflect.TypeOf(r).PkgPath() == "os" // Another type that embeds a file may have a Read of its own.
	}
	if !ok {
		return p, false
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return p, false
	}
	p.seeker = r.(io.Seeker)
	at, err := p.seeker.Seek(0, io.SeekCurrent)
	p.Range, p.size = file.Range{File: f, Off: base + at}, max(0, min(limit, end-at, info.Size()-base-at))
	return p, err == nil
}

// skip moves the reader on as if n bytes had been read from it.
func (p filePart) skip(n int64) error {
	if p.limited != nil {
		p.limited.N -= n
	}
	_, err := p.seeker.Seek(n, io.SeekCurrent)
	return err
}
