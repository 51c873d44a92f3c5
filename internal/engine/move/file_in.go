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
}

// MayAsk reports whether more data may be asked for. If not, the conn is scheduled when it may.
func (t *Transfer) MayAsk() bool { return !t.inFile() || t.path.files.unwritten < maxUnwritten }

// askLimit returns about how much to ask for next.
func (t *Transfer) askLimit() int {
	if t.inFile() {
		return min(t.end-t.off, fileRange)
	}
	return t.end - t.off
}

// Asked records that the bytes up to end have been asked for, and reports whether that was all.
func (t *Transfer) Asked(end int) (all bool) {
	if t.inFile() {
		t.stage.expected += end - t.off
		t.path.files.unwritten += end - t.off
	}
	t.off = end
	return end == t.end
}

// fileRoom returns the place for 1 to n of the next bytes that the peer owes.
func (t *Transfer) fileRoom(owed Span, n int) []byte {
	f := t.stage
	if f.filling != nil && f.fillingAt+len(f.filling) != owed.Off { // another window of a list has cut in
		buffers := &t.path.Conn.Env.Buffers
		roomy := f.filling
		f.filling = append(buffers.Get(len(roomy))[:0], roomy...)
		buffers.Put(roomy)
		t.writeFile()
	}
	if f.filling == nil {
		f.filling, f.fillingAt = t.path.Conn.Env.Buffers.Get(min(owed.Len(), maxFilePiece))[:0], owed.Off
	}
	return f.filling[len(f.filling):min(len(f.filling)+n, cap(f.filling))]
}

// storeInFile takes the next bytes that the peer owes, which the link may have read to their place.
func (t *Transfer) storeInFile(owed *Span, data []byte) {
	for f := t.stage; len(data) > 0; {
		room := t.fileRoom(*owed, len(data))
		if &room[0] != &data[0] {
			cpu.CopyShared(room, data[:len(room)])
		}
		f.filling, data = f.filling[:len(f.filling)+len(room)], data[len(room):]
		owed.Off += len(room)
		if len(f.filling) == cap(f.filling) || owed.Len() == 0 {
			t.writeFile()
		}
	}
}

func (t *Transfer) writeFile() {
	p, f := t.path, t.stage
	data, at, target := f.filling, f.fillingAt, f.file
	f.filling, f.expected, f.jobs = nil, f.expected-len(data), f.jobs+1
	var err error
	p.offloadFile(func() { err = target.Write(data, at) }, func() {
		p.Conn.Env.Buffers.Put(data)
		t.Copied(err)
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
