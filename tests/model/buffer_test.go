package model

import (
	"bytes"
	"os"
	"slices"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// upTo draws a large size.
func (d *draft) upTo(limit int) int { return d.IntN(limit >> d.round.shrink) }

// size is mostly small, and now and then needs each of the larger protocols.
func (d *draft) size() int {
	rng := d.Rand
	if oneIn(rng, 12) {
		return d.upTo(pick(rng, 300<<10, 3<<19)) &^ pick(rng, 0, 63)
	}
	return testbed.Spread(rng, 64<<10) &^ pick(rng, 0, 7)
}

// A buffer is poisoned memory in a random layout, with gaps that must stay so.
type buffer struct {
	weft.Buffer
	a      *actor
	memory []byte
	pieces [][]byte
	file   *os.File // if it is set, it holds what memory stands for
}

func (a *actor) buffer(size int) *buffer {
	// A closed worker's memory is garbage, which would hide what happened to it.
	shared := oneIn(a.Rand, 6) && !a.doomed(noLink)
	b := &buffer{a: a}
	var region *weft.Region
	reserve := func(n int) []byte {
		b.memory = make([]byte, n)
		if shared {
			region = a.alloc(n, pick(a.Rand, 0, weft.RemoteRead))
			b.memory = region.Bytes()
		}
		return testbed.Poison(b.memory)
	}
	block := pick(a.Rand, 1, 8, 64, size/2)
	switch layout := a.IntN(4); {
	case layout == 0 && block > 0 && size > 0 && size%block == 0 && size/block <= 4096:
		stride, count := block+a.IntN(9), size/block
		b.Buffer = weft.Strided(reserve(stride*count), block, stride, count)
		for i := range count {
			b.pieces = append(b.pieces, b.memory[i*stride:][:block])
		}
	case layout <= 1:
		count := 1 + testbed.Spread(a.Rand, 40)
		rest := reserve(size + count)
		var spans []weft.Span
		for i, left := 0, size; i < count; i++ {
			n := left
			if i < count-1 {
				n = a.IntN(min(left, 2*size/count) + 1)
			}
			spans = append(spans, weft.Span{Off: len(b.memory) - len(rest), Len: n})
			b.pieces, rest, left = append(b.pieces, rest[:n]), rest[n+1:], left-n
		}
		b.Buffer = weft.Vector(b.pieces...)
		if shared && oneIn(a.Rand, 2) {
			b.Buffer = region.Spans(spans...)
		}
	case layout == 2 && oneIn(a.Rand, 6):
		b.pieces = [][]byte{reserve(size + 2)[1:][:size]}
		b.file = a.tempFile()
		b.save()
		b.Buffer = weft.File(b.file, 1, size)
	default:
		skip := pick(a.Rand, 0, 0, 3)
		b.pieces = [][]byte{reserve(skip + size + 1)[skip:][:size]}
		b.Buffer = weft.Bytes(b.pieces[0])
	}
	return b
}

func (a *actor) tempFile() *os.File {
	f, err := os.CreateTemp("", "weft-model")
	testbed.Check(a, err)
	testbed.Check(a, os.Remove(f.Name()))
	a.afterRound(func() { f.Close() })
	return f
}

// save and load copy between the memory and the file, if there is one.
func (b *buffer) save() { b.withFile((*os.File).WriteAt) }
func (b *buffer) load() { b.withFile((*os.File).ReadAt) }

func (b *buffer) withFile(move func(*os.File, []byte, int64) (int, error)) {
	if b.file != nil {
		_, err := move(b.file, b.memory, 0)
		testbed.Check(b.a, err)
	}
}

// source returns a buffer that holds data.
func (a *actor) source(data []byte) *buffer {
	b := a.buffer(len(data))
	for _, piece := range b.pieces {
		data = data[copy(piece, data):]
	}
	b.save()
	return b
}

// release returns what the buffer holds, once its operation has ended, and poisons
// it. If weft still reads it, poison arrives; if weft still writes it, or wrote in
// a gap, that shows after the round.
func (b *buffer) release() []byte {
	b.load()
	data := slices.Concat(b.pieces...)
	for _, piece := range b.pieces {
		testbed.Poison(piece)
	}
	b.save()
	b.a.afterRound(func() {
		b.load()
		if bytes.Count(b.memory, testbed.Poisoned(1)) != len(b.memory) {
			b.a.Errorf("a buffer of %d bytes was written outside its layout, or after its operation had ended", len(data))
		}
	})
	return data
}
