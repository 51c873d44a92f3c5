package mlx5

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// ReceiveMemory is what the NIC shares of an empty shared receive queue.
type ReceiveMemory struct {
	Ring       []byte  // entries, linked from Head to Tail
	Record     *uint32 // the doorbell record
	Stride     int     // bytes of an entry
	Head, Tail int
}

// A receiveRing is one linked list. The NIC takes entries from its front, as
// many as the record counts; head is the first that has not been posted; and
// completed entries, in any order, rejoin behind tail. The tail is never
// posted, so the NIC never reads a link that is about to change.
type receiveRing struct {
	ring       []byte
	record     *uint32
	stride     int
	head, tail uint16
	count      uint16       // entries ever posted
	posted     []rc.Receive // by entry; Buf is nil unless the NIC has it
}

var errReceivesFull = errors.New("mlx5: the shared receive ring is full")

func (r *receiveRing) open(m ReceiveMemory) error {
	if m.Stride < linkSize+segmentSize {
		return fmt.Errorf("receive entries of %d bytes", m.Stride)
	}
	entries := len(m.Ring) / m.Stride
	if entries > 1<<16 || m.Head < 0 || m.Head >= entries || m.Tail < 0 || m.Tail >= entries {
		return fmt.Errorf("a receive list from %d to %d among %d entries", m.Head, m.Tail, entries)
	}
	*r = receiveRing{
		ring: m.Ring, record: m.Record, stride: m.Stride,
		head: uint16(m.Head), tail: uint16(m.Tail),
		posted: make([]rc.Receive, entries),
	}
	at := r.head
	for range entries - 1 {
		if at == r.tail || int(at) >= entries {
			return errors.New("the receive list leaves out entries")
		}
		at = be.Uint16(r.entry(at)[linkNext:])
	}
	if at != r.tail {
		return errors.New("the receive list does not end at its tail")
	}
	if m.Stride > linkSize+segmentSize {
		for i := range entries {
			putData(r.entry(uint16(i))[linkSize+segmentSize:], nil, invalidKey)
		}
	}
	return nil
}

func (r *receiveRing) capacity() int         { return len(r.posted) - 1 }
func (r *receiveRing) entry(i uint16) []byte { return r.ring[int(i)*r.stride:] }

func (r *receiveRing) post(bufs []rc.Receive) (err error) {
	for _, b := range bufs {
		if r.head == r.tail {
			err = errReceivesFull
			break
		}
		entry := r.entry(r.head)
		putData(entry[linkSize:], b.Buf, b.Key)
		r.posted[r.head] = b
		r.head = be.Uint16(entry[linkNext:])
		r.count++
	}
	publish(r.record, toNIC(uint32(r.count)))
	return err
}

// take frees an entry that the NIC has completed, and returns its buffer. It
// reports false if the NIC did not have that entry.
func (r *receiveRing) take(i uint16) (rc.Receive, bool) {
	if int(i) >= len(r.posted) || r.posted[i].Buf == nil {
		return rc.Receive{}, false
	}
	b := r.posted[i]
	r.posted[i].Buf = nil
	be.PutUint16(r.entry(r.tail)[linkNext:], i)
	r.tail = i
	return b, true
}
