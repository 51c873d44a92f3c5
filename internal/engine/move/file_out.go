package move

// Reading the pieces of a file. A piece of an offered message may lie in a pipe, from which
// a socket takes it without a copy. That is safe only there, because only an offer ends
// after its receiver has had all of it.

import (
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/file"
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
	splices bool // pieces should go into pipes
	asked   int  // the end of what is to be sent without another Pull
	reading bool
	alone   bool // the range that was pulled is a single byte
}

type filePiece struct {
	pipe    *file.Pipe // holds the bytes in place of data
	guessed bool
	cached  bool // it was read at once, so the next need not be read ahead
}

// offerFile starts to read while the offer is on its way, and returns its flags.
func (t *Transfer) offerFile() (flags uint16) {
	if transport.SplicerOf(t.path.Conn.Link) != nil {
		flags = wire.OfferBorrowed
	}
	if f := t.stage; f.next == 0 && !f.reading {
		f.splices = flags != 0
		t.readFile()
	}
	return flags
}

// sendPipe is sendPiece for one in a pipe. What must not be spliced is first moved to memory.
func (t *Transfer) sendPipe(pc *piece, n int) int {
	f, l := t.stage, t.path.Conn
	if f.alone || f.to != 0 {
		pc.off, pc.data = t.off, l.Env.Buffers.Get(pc.pipe.Len())
		err := pc.pipe.Drain(pc.data)
		pc.pipe.Close()
		pc.pipe, f.splices = nil, false
		if err != nil {
			t.sink.Cancel(err)
		}
		return 0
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
	p, f, size := t.path, t.stage, t.Buf.Buffer().Len()
	if f.reading || len(f.ahead) == piecesAhead || len(f.ahead) > 0 && f.ahead[0].cached {
		return
	}
	pc := &piece{off: f.next, end: min(f.next+maxFilePiece, f.asked)}
	switch {
	case f.next >= f.asked:
		// The last byte is read only when it is asked for, and then shows that the file is still long enough.
		if pc.end = min(f.next+maxFilePiece, size-1); pc.end <= pc.off || len(f.ahead) > 0 || p.files.guesses == maxGuesses {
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
	p, f, n := t.path, t.stage, pc.end-pc.off
	splices := f.splices && n >= minGather
	if !splices {
		if pc.data = t.readCached(pc.off, min(n, maxCachedRead)); pc.data != nil {
			pc.end, pc.cached = pc.off+len(pc.data), true
			t.pieceRead(pc)
			return
		}
	}
	var err error
	source := f.file
	work := func() { err = source.Read(pc.data, pc.off) }
	if splices {
		work = func() { pc.fill(source) }
	} else {
		pc.data = p.Conn.Env.Buffers.Get(n)
	}
	f.reading = true
	p.offloadFile(work, func() {
		f.reading = false
		switch {
		case f.ended:
			p.freeFilePiece(pc)
		case err != nil:
			p.freeFilePiece(pc)
			t.sink.Cancel(err)
		case splices && pc.pipe == nil:
			f.splices = false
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
	f := t.stage
	f.ahead, f.next, pc.ready = append(f.ahead, pc), pc.end, true
	t.wake()
}

func (p *Path) freeFilePiece(pc *piece) {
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
