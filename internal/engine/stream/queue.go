package stream

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/mem/memory"
)

// A queue's chunks grow with what it holds, between these sizes.
const (
	minChunk = 512
	maxChunk = 128 << 10
)

// A queue holds the bytes that have arrived before their read, in chunks from
// the shard's buffers. However long it gets, no byte is moved twice.
type queue struct {
	buffers *memory.Buffers
	chunks  [][]byte // chunks[first][head:] is next
	first   int
	head    int
	len     int
}

// room returns the place for the next 1 to n bytes.
func (q *queue) room(n int) []byte {
	if last := len(q.chunks) - 1; last < 0 || len(q.chunks[last]) == cap(q.chunks[last]) {
		q.chunks = append(q.chunks, q.buffers.Get(min(max(n, q.len, minChunk), maxChunk))[:0])
	}
	c := q.chunks[len(q.chunks)-1]
	return c[len(c):min(len(c)+n, cap(c))]
}

// push appends data, which may lie in its place already.
func (q *queue) push(data []byte) {
	for len(data) > 0 {
		n := store(q.room(len(data)), data)
		c := &q.chunks[len(q.chunks)-1]
		*c, data, q.len = (*c)[:len(*c)+n], data[n:], q.len+n
	}
}

// store is copy for slices that are not empty, and that may be the same.
func store(dst, src []byte) int {
	if &dst[0] == &src[0] {
		return min(len(dst), len(src))
	}
	return cpu.CopyShared(dst, src)
}

// peek copies the oldest bytes to b, and returns how many.
func (q *queue) peek(b []byte) (n int) {
	for i, head := q.first, q.head; n < min(len(b), q.len); i, head = i+1, 0 {
		n += cpu.CopyShared(b[n:], q.chunks[i][head:])
	}
	return n
}

// discard drops the oldest n bytes.
func (q *queue) discard(n int) {
	q.len, q.head = q.len-n, q.head+n
	for ; q.first < len(q.chunks) && q.head >= len(q.chunks[q.first]); q.first++ {
		q.head -= len(q.chunks[q.first])
		q.buffers.Put(q.chunks[q.first])
		q.chunks[q.first] = nil
	}
	if 2*q.first >= len(q.chunks) {
		kept := copy(q.chunks, q.chunks[q.first:])
		clear(q.chunks[kept:])
		q.chunks, q.first = q.chunks[:kept], 0
	}
}
