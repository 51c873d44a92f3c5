package nicmodel

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

type receiveEntry struct {
	_    uint16
	Next uint16
	_    [12]byte
	Data dataSegment
}

type receiveQueue struct {
	memory  mlx5.ReceiveMemory
	front   uint16 // the entry to read next
	fetched uint16 // entries ever read
	held    []bool // by entry: read but not complete

	// The wire's buffer IDs have a smaller range than entries do.
	buffers []buffer
	free    []uint16
}

type buffer struct {
	entry uint16
	data  []byte
}

// init links the entries as rdma-core does, with at least one to spare.
func (q *receiveQueue) init(receives, stride int) {
	entries := roundUp(receives + 1)
	*q = receiveQueue{
		memory:  mlx5.ReceiveMemory{Ring: make([]byte, entries*stride), Record: new(uint32), Stride: stride, Tail: entries - 1},
		held:    make([]bool, entries),
		buffers: make([]buffer, receives),
	}
	for i := range entries - 1 {
		binary.BigEndian.PutUint16(q.memory.Ring[i*stride+2:], uint16(i+1))
	}
	for id := range receives {
		q.free = append(q.free, uint16(id))
	}
	slices.Reverse(q.free)
}

// fetchReceives follows the list for as many entries as the record counts. It
// reads each link at once, the earliest that a NIC might.
func (n *nic) fetchReceives() error {
	q := &n.receives
	var bufs []rc.Receive
	for end := uint16(bigEndian(*q.memory.Record)); q.fetched != end; q.fetched++ {
		if len(q.free) == 0 {
			return fmt.Errorf("more than %d receives posted", len(q.buffers))
		}
		if int(q.front) >= len(q.held) || q.held[q.front] {
			return fmt.Errorf("the receive list leads to entry %d, which is not free", q.front)
		}
		e, rest := decode[receiveEntry](q.memory.Ring[int(q.front)*q.memory.Stride:][:q.memory.Stride])
		if len(rest) > 0 {
			if s, _ := decode[dataSegment](rest); s != (dataSegment{Key: 0x100}) {
				return fmt.Errorf("receive entry %d does not end after its buffer", q.front)
			}
		}
		data, err := n.resolve(e.Data)
		if err != nil {
			return fmt.Errorf("receive entry %d: %w", q.front, err)
		}
		id := q.free[len(q.free)-1]
		q.free = q.free[:len(q.free)-1]
		q.buffers[id], q.held[q.front] = buffer{q.front, data}, true
		bufs = append(bufs, rc.Receive{Buf: data, Key: e.Data.Key, ID: id})
		q.front = e.Next
	}
	return n.wire.PostReceives(bufs)
}

func (q *receiveQueue) retire(id uint16) buffer {
	b := q.buffers[id]
	q.held[b.entry] = false
	q.free = append(q.free, id)
	return b
}
