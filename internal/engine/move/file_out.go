package move

// Sending from a file. A piece that has been read into memory stands in for the buffer,
// and goes as any memory would. A piece of an offered message may instead lie in a pipe,
// from which a socket takes it without a copy. That is safe only there, because only
// an offer ends after its receiver has had all of it.

import (
	"slices"

	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// A transfer has up to piecesAhead pieces, and an endpoint maxPieces.
	piecesAhead = 2
	maxPieces   = 8
	// An endpoint may have so many more that nobody has asked for yet. They may stay for
	// as long as a message finds no receive, and so must not take the room of the others.
	maxGuesses = 4
)

type fileSource struct {
	send    func(t *Transfer, budget int) int // the step for memory
	splicer transport.Splicer                 // nil unless pieces should go into pipes
	ahead   []*piece                          // from the transfer's offset on, in order
	next    int                               // where the last piece ends
	asked   int                               // the end of what is to be sent without another Pull
	reading bool
	parked  bool
	alone   bool // the range that was pulled is a single byte
}

// A piece is the bytes of a file from off to end, in memory or else in a pipe.
type piece struct {
	off, end int
	data     []byte
	pipe     *file.Pipe
	window   layout.Buffer // of data
	guessed  bool
	cached   bool // it was read at once, so the next need not be read ahead
}

// offerFile starts to read while the offer is on its way, and returns its flags.
func (t *Transfer) offerFile() (flags uint16) {
	f := t.file
	if f.next == 0 && !f.reading {
		f.splicer = transport.SplicerOf(t.path.Conn.Link)
		t.readFile()
	}
	if transport.SplicerOf(t.path.Conn.Link) != nil {
		return wire.OfferBorrowed
	}
	return 0
}

// fromFile follows the choice of a step, which it has take its bytes from the file, if there is one.
func (t *Transfer) fromFile() {
	if f := t.file; f != nil {
		f.send, t.step = t.step, (*Transfer).stepFile
		f.asked, f.alone = t.end, t.end-t.off == 1
	}
}

// expectsPull reports whether a Pull may ask for the bytes from off on. A file is read only once.
func (t *Transfer) expectsPull(off uint64) bool {
	return t.file == nil || off == uint64(t.file.asked) && t.off == t.file.asked
}

func (t *Transfer) stepFile(budget int) int {
	f := t.file
	if t.readFile(); len(f.ahead) == 0 {
		t.Work.Leave()
		f.parked = true
		return 0
	}
	first := f.ahead[0]
	n := t.sendPiece(first, min(budget, first.end-t.off, t.end-t.off))
	if !f.ended && t.off == first.end {
		f.ahead = slices.Delete(f.ahead, 0, 1)
		t.path.freePiece(first)
		t.readFile()
	}
	return n
}

// sendPiece takes one step of at most n bytes, after which the transfer may be gone.
func (t *Transfer) sendPiece(pc *piece, n int) int {
	f, l := t.file, t.path.Conn
	if pc.pipe != nil && (f.alone || t.gpu != nil) {
		pc.off, pc.data = t.off, l.Env.Buffers.Get(pc.pipe.Len())
		err := pc.pipe.Drain(pc.data)
		pc.pipe.Close()
		if pc.pipe, f.splicer = nil, nil; err != nil {
			t.sink.Cancel(err)
			return 0
		}
	}
	if pc.pipe == nil {
		if pc.window.Len() == 0 {
			pc.window = layout.Window(pc.data, pc.off, t.Buf.Buffer().Len())
		}
		t.Buf.Reset(pc.window)
		return f.send(t, n)
	}
	h, _ := t.nextFrame(n)
	n = min(n, l.Route.Caps.MaxGather)
	if !l.Clear() || !transport.SplicerOf(l.Link).Splice(h, pc.pipe, n) {
		return conn.Blocked
	}
	t.advance(n)
	return n
}

// readFile starts to read the next piece, if there is room for it.
func (t *Transfer) readFile() {
	p, f, size := t.path, t.file, t.Buf.Buffer().Len()
	if f.reading || f.waiting.Listed() || len(f.ahead) == piecesAhead || len(f.ahead) > 0 && f.ahead[0].cached {
		return
	}
	pc := &piece{off: f.next, end: min(f.next+filePiece, f.asked)}
	switch {
	case f.next >= f.asked:
		// The last byte is read only when it is asked for, and then shows that the file is still long enough.
		if pc.end = min(f.next+filePiece, size-1); pc.end <= pc.off || len(f.ahead) > 0 || p.files.guesses == maxGuesses {
			return
		}
		pc.guessed = true
		p.files.guesses++
	case p.files.pieces < maxPieces && (len(f.ahead) == 0 || p.files.starved.Empty()):
		p.files.pieces++
	case len(f.ahead) == 0:
		p.files.starved.Push(&f.waiting, t)
		return
	default:
		return
	}
	t.readPiece(pc)
}

func (t *Transfer) readPiece(pc *piece) {
	p, f, n := t.path, t.file, pc.end-pc.off
	splices := f.splicer != nil && n >= minGather
	if !splices {
		if pc.data = t.readCached(pc.off, min(n, maxCachedRead)); pc.data != nil {
			pc.end, pc.cached = pc.off+len(pc.data), true
			t.pieceRead(pc)
			return
		}
	}
	var err error
	source := f.Range
	work := func() { err = source.Read(pc.data, pc.off) }
	if splices {
		work = func() { pc.fill(source) }
	} else {
		pc.data = p.Conn.Env.Buffers.Get(n)
	}
	f.reading = true
	p.offloadFile(work, func() {
		switch f.reading = false; {
		case f.ended:
			p.freePiece(pc)
		case err != nil:
			p.freePiece(pc)
			t.sink.Cancel(err)
		case splices && pc.pipe == nil:
			f.splicer = nil
			t.readPiece(pc)
		default:
			t.pieceRead(pc)
			t.readFile()
		}
	})
}

// fill runs without the lock. It leaves the piece without a pipe if that has not worked.
func (pc *piece) fill(source file.Range) {
	if pc.pipe = file.NewPipe(); pc.pipe == nil {
		return
	}
	if pc.pipe.Fill(source, pc.off, pc.end-pc.off); pc.pipe.Len() > 0 {
		pc.end = pc.off + pc.pipe.Len()
		return
	}
	pc.pipe.Close()
	pc.pipe = nil
}

func (t *Transfer) pieceRead(pc *piece) {
	f := t.file
	if f.ahead, f.next = append(f.ahead, pc), pc.end; f.parked {
		f.parked = false
		t.path.Conn.Enqueue(&t.Work, t.Work.Queue())
	}
}

func (p *Path) freePiece(pc *piece) {
	p.Conn.Env.Buffers.Put(pc.data)
	pc.pipe.Close()
	if pc.guessed {
		p.files.guesses--
		return
	}
	for p.files.pieces--; p.files.pieces < maxPieces && !p.files.starved.Empty(); {
		p.files.starved.Pop().readFile()
	}
}

func (t *Transfer) dropPieces() {
	f := t.file
	for _, pc := range f.ahead {
		t.path.freePiece(pc)
	}
	f.ahead = nil
}
