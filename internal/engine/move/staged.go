package move

// The processor never touches a GPU's memory, and nothing waits for a driver or a disk under
// the lock. So such a buffer is staged: other goroutines copy between it and ordinary memory
// while the link goes on. To send it, pieces are read ahead, and each in turn stands in for
// the buffer and goes as any memory would.

import (
	"slices"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/wire"
)

// A stage is what a transfer needs if its buffer is staged, or the other side's is on a GPU.
// It is not pooled, so that a read which ends after the transfer can find that out.
type stage struct {
	whole  layout.Cursor  // the buffer that pieces stand in for
	region *region.Region // its GPU's, or nil
	file   file.Range     // or its file
	to     wire.GPU       // the peer's GPU, or zero

	jobs      int  // copies that cannot be stopped, and have not ended
	lendings  int  // those that the peer's GPU is making
	finishing bool // Moved follows the last job
	ended     bool
	parked    bool
	waiting   list.Node[*Transfer] // for room, or for the peer

	send  func(t *Transfer, budget int) int // the step for memory
	ahead []*piece                          // from the transfer's offset on, in order
	next  int                               // where the last of those ends
	fileSource
	fileSink
}

// A piece is the bytes of a staged buffer from off to end.
type piece struct {
	off, end int
	data     []byte
	window   layout.Buffer // of data
	ready    bool
	gpuPiece
	filePiece
}

// OnGPU reports whether the buffer is on a GPU.
func (t *Transfer) OnGPU() bool { return t.stage != nil && t.stage.region != nil }

func (t *Transfer) inFile() bool { return t.stage != nil && t.stage.file.File != nil }

// Staged is [layout.Buffer.Staged] for the transfer's buffer.
func (t *Transfer) Staged() bool { return t.OnGPU() || t.inFile() }

func newStage(buf layout.Buffer) *stage {
	s := new(stage)
	s.whole.Reset(buf)
	if buf.OnGPU() {
		s.region = region.OfGPU(buf)
	} else if buf.InFile() {
		s.file = buf.File()
	}
	return s
}

// sendBy chooses the step that sends the buffer, or each piece of a staged one.
func (t *Transfer) sendBy(step func(*Transfer, int) int) {
	t.step = step
	if s := t.stage; t.Staged() {
		s.send, t.step = step, (*Transfer).stepStaged
		s.asked, s.alone = t.end, t.end-t.off == 1
	}
}

func (t *Transfer) stepStaged(budget int) int {
	s := t.stage
	if x := t.export(); x != nil && !x.answered {
		s.waiting.Remove()
		x.waiting.Push(&s.waiting, t)
		return t.park()
	} else if x != nil && x.imported {
		return t.lend(x)
	}
	t.readAhead()
	if len(s.ahead) == 0 || !s.ahead[0].ready {
		return t.park()
	}
	first := s.ahead[0]
	n := t.sendPiece(first, min(budget, first.end-t.off, t.end-t.off))
	if !s.ended && t.off == first.end {
		s.ahead = slices.Delete(s.ahead, 0, 1)
		t.path.freePiece(first)
		t.readAhead()
	}
	return n
}

// sendPiece takes one step of at most n bytes, after which the transfer may be gone.
func (t *Transfer) sendPiece(pc *piece, n int) int {
	if pc.pipe != nil {
		return t.sendPipe(pc, n)
	}
	if pc.window.Len() == 0 {
		pc.window = layout.Window(pc.data, pc.off, t.Buf.Buffer().Len())
	}
	t.Buf.Reset(pc.window)
	t.inPlace = t.path.Gathers(layout.Bytes(pc.data), n)
	return t.stage.send(t, n)
}

// readAhead starts as many reads as there is room for. A transfer that has a piece leaves
// the room to those that have none, and one that has none waits for room.
func (t *Transfer) readAhead() {
	switch {
	case t.stage.waiting.Listed():
	case t.OnGPU():
		t.readGPU()
	default:
		t.readFile()
	}
}

func (p *Path) freePiece(pc *piece) {
	if pc.chunk != nil {
		p.gpu.freeChunk(pc.chunk)
	} else {
		p.freeFilePiece(pc)
	}
}

// park takes the transfer out of its queue until wake, so that the work behind it goes on.
func (t *Transfer) park() int {
	t.Work.Leave()
	t.stage.parked = true
	return 0
}

func (t *Transfer) wake() {
	if t.stage.parked {
		t.stage.parked = false
		t.path.Conn.Enqueue(&t.Work, t.Work.Queue())
	}
}

// stopStaging is part of Release. Reads that are under way free their own pieces.
func (t *Transfer) stopStaging() {
	s := t.stage
	s.ended, s.parked = true, false
	s.waiting.Remove()
	for _, pc := range s.ahead {
		if pc.ready {
			t.path.freePiece(pc)
		}
	}
	t.path.Conn.Env.Buffers.Put(s.filling)
	t.path.written(s.expected)
}

// Copied follows one of the transfer's jobs, and implements [Copier].
func (t *Transfer) Copied(err error) {
	s := t.stage
	s.jobs--
	switch {
	case t.released:
		t.settle()
	case err != nil:
		t.sink.Cancel(err)
	case s.jobs == 0 && s.finishing:
		t.sink.Moved(nil)
	}
}

// Finish calls Moved once what the transfer has stored is in its buffer.
func (t *Transfer) Finish() {
	if s := t.stage; s != nil && s.jobs > 0 {
		s.finishing = true
	} else {
		t.sink.Moved(nil)
	}
}
