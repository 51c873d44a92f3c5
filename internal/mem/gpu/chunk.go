package gpu

import (
	"sync"

	"github.com/weft-hpc/weft/internal/mem/memory"
)

const (
	// ChunkSize is the size of every Chunk.
	ChunkSize = 1 << 20
	// A process keeps this many idle chunks, since pinning one costs more than copying it.
	keptChunks = 64
	// chunkAlign keeps two chunks off one page, which the driver would refuse to pin twice.
	chunkAlign = 64 << 10
)

// A Chunk is host memory that data passes through on its way to or from a GPU. It
// is pinned only when it is first copied, so that it can be had under a lock.
type Chunk struct {
	Data  []byte
	unpin func()
}

var idle struct {
	sync.Mutex
	chunks []*Chunk
}

// NewChunk calls no driver.
func NewChunk() *Chunk {
	if c := idleChunk(); c != nil {
		return c
	}
	b := make([]byte, ChunkSize+chunkAlign)
	return &Chunk{Data: b[-memory.Address(b)%chunkAlign:][:ChunkSize:ChunkSize]}
}

func idleChunk() (c *Chunk) {
	idle.Lock()
	defer idle.Unlock()
	if last := len(idle.chunks) - 1; last >= 0 {
		c, idle.chunks[last], idle.chunks = idle.chunks[last], nil, idle.chunks[:last]
	}
	return c
}

// Pin calls the driver, unless the chunk is pinned.
func (c *Chunk) Pin(d Device) (err error) {
	if c.unpin == nil {
		c.unpin, err = d.Pin(c.Data)
	}
	return err
}

// Free gives up a chunk that no copy uses. It does not wait for the driver.
func (c *Chunk) Free() {
	idle.Lock()
	defer idle.Unlock()
	if len(idle.chunks) < keptChunks {
		idle.chunks = append(idle.chunks, c)
	} else if c.unpin != nil {
		go c.unpin()
	}
}
