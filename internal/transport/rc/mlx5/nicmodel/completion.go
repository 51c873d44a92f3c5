package nicmodel

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

// A completion is the last 64 bytes of an entry. Whatever a NIC does not define
// for its kind is left scribbled.
type completion struct {
	Payload  [32]byte
	Other    [12]byte
	Length   uint32
	Time     [7]byte
	Syndrome uint8
	Opcode   uint8
	Queue    [3]uint8
	Counter  uint16
	Checksum uint8
	Last     uint8 // kind in bits 7 to 4, format in 3 and 2, owner in 0
}

var syndromes = [...]uint8{
	rc.Flushed:       0x05,
	rc.RetryExceeded: 0x15,
	rc.RemoteAccess:  0x13,
	rc.RemoteFault:   0x14,
	rc.LocalFault:    0x04,
}

type completionQueue struct {
	memory   mlx5.CompletionMemory
	room     int    // what the engine was promised, which the ring may exceed
	produced uint32 // completions ever written
	noticed  uint32 // notices that the driver has consumed
	batch    [16]rc.Completion
}

func (q *completionQueue) initCompletions(room, entrySize int) {
	*q = completionQueue{room: room, memory: mlx5.CompletionMemory{
		Ring:      scribble(make([]byte, roundUp(room)*entrySize)),
		EntrySize: entrySize,
		Record:    new([2]uint32),
		Page:      scribble(make([]byte, 64)),
		Number:    0x00abcdef,
	}}
	for end := entrySize; end <= len(q.memory.Ring); end += entrySize {
		q.memory.Ring[end-1] = 0xf0
	}
}

// behind returns how many completions lie past a consumer index of 24 bits.
func (q *completionQueue) behind(consumer uint32) int {
	return int((q.produced - consumer) % (1 << 24))
}

// writeCompletions moves all that the wire has completed to the ring.
func (n *nic) writeCompletions() error {
	for {
		count, err := n.wire.Poll(n.batch[:])
		if err != nil {
			return err
		}
		for _, done := range n.batch[:count] {
			if err := n.writeCompletion(done); err != nil {
				return err
			}
		}
		if count < len(n.batch) {
			return nil
		}
	}
}

func (n *nic) writeCompletion(done rc.Completion) error {
	if consumer := bigEndian(n.memory.Record[0]); consumer >= 1<<24 || n.behind(consumer) >= n.room {
		return fmt.Errorf("completion %d overruns a queue of %d whose record says %d", n.produced, n.room, consumer)
	}
	entries := uint32(len(n.memory.Ring) / n.EntrySize)
	entry := scribble(n.memory.Ring[int(n.produced%entries)*n.EntrySize:][:n.EntrySize])
	c, _ := decode[completion](entry)
	c.Queue = [3]uint8{uint8(done.QueuePair >> 16), uint8(done.QueuePair >> 8), uint8(done.QueuePair)}
	kind, payload, err := n.describe(&c, done)
	if err != nil {
		return err
	}
	var format uint8
	switch {
	case !n.Scatter || len(payload) == 0:
	case len(payload) <= 32:
		format = 1
		copy(c.Payload[:], payload)
	case len(payload) <= 64 && n.EntrySize == 128:
		format = 2
		copy(entry, payload)
	}
	if format != 0 {
		scribble(payload) // the wire wrote it, but a NIC would not have
	}
	c.Last = kind<<4 | format<<2 | uint8(n.produced/entries%2)
	n.produced++
	_, err = binary.Encode(entry[n.EntrySize-64:], binary.BigEndian, &c)
	return err
}

// describe fills in what depends on the kind of completion. It returns that kind
// and the bytes that have just arrived.
func (n *nic) describe(c *completion, done rc.Completion) (kind uint8, payload []byte, err error) {
	failed := done.Status != rc.Success
	if failed {
		c.Syndrome = syndromes[done.Status]
	}
	if done.Received {
		b := n.receives.retire(done.ID)
		c.Counter = b.entry
		if failed {
			return 14, nil, nil
		}
		c.Length = done.Len
		return 2, b.data[:done.Len], nil
	}
	q := n.queue(done.QueuePair)
	if q == nil {
		return 0, nil, fmt.Errorf("the wire completed a request of unknown queue %#x", done.QueuePair)
	}
	r, err := q.retire(done.ID)
	c.Opcode, c.Counter = r.Opcode, r.Index
	if failed {
		return 13, nil, err
	}
	if r.Opcode == 0x10 {
		c.Length = uint32(len(r.reply))
	}
	if r.foreign {
		return 0, nil, err
	}
	return 0, r.reply, err
}

type armDoorbell struct{ Request, Queue uint32 }

// arm takes a doorbell from the register page.
func (n *nic) arm() error {
	page := n.memory.Page
	bell, _ := decode[armDoorbell](page[0x20:])
	scribble(page[0x20:0x28])
	number, command, consumer := bell.Request>>28, bell.Request>>24&0xf, bell.Request%(1<<24)
	switch {
	case bell.Queue != n.memory.Number || !untouched(page):
		return errors.New("no arming doorbell for this queue at offset 0x20")
	case bell.Request != bigEndian(n.memory.Record[1]):
		return errors.New("the arming doorbell differs from the record")
	case command != 0:
		return fmt.Errorf("arming command %#x would miss completions", command)
	case number != n.noticed%4:
		return fmt.Errorf("armed with number %d after %d notices, which a NIC would ignore", number, n.noticed)
	case consumer != bigEndian(n.memory.Record[0]):
		return fmt.Errorf("armed at completion %d, but the record says %d", consumer, bigEndian(n.memory.Record[0]))
	case n.behind(consumer) > 0:
		n.notice()
	default:
		n.wire.Arm()
	}
	return nil
}
