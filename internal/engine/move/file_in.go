package move

// Receiving into a file. Frames cannot be refused once they are on their way, so the
// data is asked for in ranges, and only while the disk keeps up.

import "github.com/weft-hpc/weft/internal/base/cpu"

const (
	// fileRange is about how much a transfer asks for at once.
	fileRange = 4 << 20
	// An endpoint asks for no more while maxUnwritten bytes have yet to reach their files.
	maxUnwritten = 12 << 20
)

type fileSink struct {
	filling   []byte // has arrived, and belongs at fillingAt
	fillingAt int
	expected  int // bytes that were asked for, and have not been given to a job
	writes    int // jobs that have not ended
	finishing bool
}

// MayAsk reports whether more data may be asked for. If not, the conn is scheduled when it may.
func (t *Transfer) MayAsk() bool { return t.file == nil || t.path.files.unwritten < maxUnwritten }

// askLimit returns about how much to ask for next.
func (t *Transfer) askLimit() int {
	if t.file == nil {
		return t.end - t.off
	}
	return min(t.end-t.off, fileRange)
}

// expect records that n more bytes have been asked for.
func (t *Transfer) expect(n int) {
	if f := t.file; f != nil {
		f.expected += n
		t.path.files.unwritten += n
	}
}

// fileRoom returns the place for 1 to n of the next bytes that the peer owes.
func (t *Transfer) fileRoom(n int) []byte {
	f := t.file
	if f.filling != nil && f.fillingAt+len(f.filling) != t.owed.Off { // another window of a list has cut in
		buffers := &t.path.Conn.Env.Buffers
		roomy := f.filling
		f.filling = append(buffers.Get(len(roomy))[:0], roomy...)
		buffers.Put(roomy)
		t.writeFile()
	}
	if f.filling == nil {
		f.filling, f.fillingAt = t.path.Conn.Env.Buffers.Get(min(t.owed.Len(), filePiece))[:0], t.owed.Off
	}
	return f.filling[len(f.filling):min(len(f.filling)+n, cap(f.filling))]
}

// storeInFile takes the next bytes that the peer owes, which the link may have read to their place.
func (t *Transfer) storeInFile(data []byte) {
	for f := t.file; len(data) > 0; {
		room := t.fileRoom(len(data))
		if &room[0] != &data[0] {
			cpu.CopyShared(room, data[:len(room)])
		}
		f.filling, data = f.filling[:len(f.filling)+len(room)], data[len(room):]
		if t.owed.Off += len(room); len(f.filling) == cap(f.filling) || t.owed.Len() == 0 {
			t.writeFile()
		}
	}
}

func (t *Transfer) writeFile() {
	p, f := t.path, t.file
	data, at, target := f.filling, f.fillingAt, f.Range
	f.filling, f.expected, f.writes = nil, f.expected-len(data), f.writes+1
	var err error
	p.offloadFile(func() { err = target.Write(data, at) }, func() {
		p.Conn.Env.Buffers.Put(data)
		switch f.writes--; {
		case t.released:
			t.settle()
		case err != nil:
			t.sink.Cancel(err)
		case f.writes == 0 && f.finishing:
			t.sink.Moved(nil)
		}
		p.written(len(data))
	})
}

// written lets those ask for more that have had to wait.
func (p *Path) written(n int) {
	files := &p.files
	if files.unwritten >= maxUnwritten {
		p.Conn.Schedule()
	}
	for files.unwritten -= n; files.unwritten < maxUnwritten && !files.throttled.Empty(); {
		files.throttled.Pop().continueFetch()
	}
}

func (t *Transfer) dropUnwritten() {
	f := t.file
	t.path.Conn.Env.Buffers.Put(f.filling)
	n := f.expected
	f.filling, f.expected = nil, 0
	t.path.written(n)
}
