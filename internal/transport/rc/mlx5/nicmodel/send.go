package nicmodel

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

type controlSegment struct {
	Modifier  uint8
	Index     uint16
	Opcode    uint8
	Queue     [3]uint8
	Segments  uint8
	Signature uint8
	Stream    uint16
	Mode      uint8 // fence in bits 7 to 5, completion in 3 and 2, solicited in 1
	Immediate uint32
}

type remoteSegment struct {
	Address       uint64
	Key, Reserved uint32
}

type atomicSegment struct{ SwapOrAdd, Compare uint64 }

// A queue is a queue pair. It lends the wire's Number, Address and Connect.
type queue struct {
	rc.QueuePair
	nic     *nic
	memory  mlx5.SendMemory
	fetched uint16    // the block after the last request that was read
	wireSeq uint16    // requests given to the wire
	used    bool      // the engine breaks each that was connected before closing it
	flying  []request // read but not complete, oldest first
}

type request struct {
	controlSegment
	wireSeq uint16
	reply   []byte // where a read or atomic lands
	foreign bool   // that is a dma-buf, to which no reply is scattered
}

func (n *nic) NewConnection() (mlx5.Connection, mlx5.SendMemory, error) {
	wire, err := n.wire.NewQueuePair()
	if err != nil {
		return nil, mlx5.SendMemory{}, err
	}
	q := &queue{QueuePair: wire, nic: n, memory: mlx5.SendMemory{
		Ring:      scribble(make([]byte, 64*roundDown(n.limits.SendSlots))),
		Record:    new([2]uint32),
		Register:  n.register.memory,
		BlueFlame: n.BlueFlame,
	}}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queues[q.Number()] = q
	return q, q.memory, nil
}

func (q *queue) Break() {
	q.QueuePair.Break()
	q.used = true
}

func (q *queue) Close() {
	q.QueuePair.Close()
	if q.used {
		_ = q.nic.step(q.nic.writeCompletions) // those it added outlive it
	}
	q.nic.mu.Lock()
	defer q.nic.mu.Unlock()
	delete(q.nic.queues, q.Number())
	scribble(q.memory.Ring)
}

// doorbell reads the ring as far as the doorbell record says, and no further.
func (q *queue) doorbell() error {
	producer := bigEndian(q.memory.Record[1])
	if producer > 0xffff || q.memory.Record[0] != 0 {
		return fmt.Errorf("doorbell record %08x %08x", bigEndian(q.memory.Record[0]), producer)
	}
	end, oldest := uint16(producer), q.fetched
	if len(q.flying) > 0 {
		oldest = q.flying[0].Index
	}
	if used, blocks := int(end-oldest), len(q.memory.Ring)/64; used > blocks {
		return fmt.Errorf("%d blocks in use in a ring of %d", used, blocks)
	}
	if end == q.fetched {
		return errors.New("a doorbell without a new request")
	}
	var last []byte
	count := 0
	for ; q.fetched != end; count++ {
		c, _ := decode[controlSegment](q.block(q.fetched))
		blocks := (uint16(c.Segments) + 3) / 4
		if blocks == 0 || blocks > end-q.fetched {
			return fmt.Errorf("block %#x: %d segments, but the doorbell record stops at %#x", q.fetched, c.Segments, end)
		}
		last = nil
		for i := range blocks {
			last = append(last, q.block(q.fetched+i)...)
		}
		if err := q.execute(c, last[16:16*int(c.Segments)]); err != nil {
			return fmt.Errorf("block %#x: %w", q.fetched, err)
		}
		q.fetched += blocks
	}
	if err := q.nic.register.take(last, count); err != nil {
		return err
	}
	return q.Ring()
}

func (q *queue) block(index uint16) []byte {
	return q.memory.Ring[int(index)%(len(q.memory.Ring)/64)*64:][:64]
}

func (q *queue) execute(c controlSegment, body []byte) error {
	number := uint32(c.Queue[0])<<16 | uint32(c.Queue[1])<<8 | uint32(c.Queue[2])
	if c.Index != q.fetched || number != q.Number() {
		return fmt.Errorf("the request names block %#x of queue %#x, not of %#x", c.Index, number, q.Number())
	}
	fence, completion := c.Mode>>5, c.Mode>>2&3
	if c.Modifier != 0 || c.Signature != 0 || c.Stream != 0 || c.Immediate != 0 || c.Segments > 63 ||
		c.Mode&0x13 != 0 || (fence != 0 && fence != 4) || (completion != 0 && completion != 2) {
		return fmt.Errorf("stray bits in control segment %+v", c)
	}
	r := rc.Request{Seq: q.wireSeq}
	if fence == 4 {
		r.Flags |= rc.Fenced
	}
	if completion == 2 {
		r.Flags |= rc.Signaled
	}
	body, err := decodeHeaders(&r, c.Opcode, body)
	if err == nil {
		err = q.nic.decodeData(&r, body)
	}
	if err != nil {
		return err
	}
	flying := request{controlSegment: c, wireSeq: q.wireSeq}
	if r.Op != rc.Send && r.Op != rc.Write {
		if r.Flags&rc.Inline != 0 || len(r.Local) == 0 {
			return errors.New("a read or atomic without a place for its reply")
		}
		flying.reply, flying.foreign = r.Local, q.nic.region(r.LocalKey).foreign
	}
	q.flying = append(q.flying, flying)
	q.wireSeq++
	q.Post(&r)
	return nil
}

// decodeHeaders takes the segments that come before the data.
func decodeHeaders(r *rc.Request, opcode uint8, body []byte) ([]byte, error) {
	headers := 16
	switch opcode {
	case 0x0a:
		r.Op = rc.Send
		return body, nil
	case 0x08:
		r.Op = rc.Write
	case 0x10:
		r.Op = rc.Read
	case 0x11:
		r.Op, headers = rc.CompareSwap, 32
	case 0x12:
		r.Op, headers = rc.FetchAdd, 32
	default:
		return nil, fmt.Errorf("unknown opcode %#x", opcode)
	}
	if len(body) < headers {
		return nil, fmt.Errorf("too few segments for opcode %#x", opcode)
	}
	remote, body := decode[remoteSegment](body)
	if remote.Reserved != 0 {
		return nil, fmt.Errorf("stray bits in remote segment %+v", remote)
	}
	r.Remote = transport.Target{Addr: remote.Address, Key: remote.Key}
	if headers == 32 {
		var a atomicSegment
		a, body = decode[atomicSegment](body)
		r.Operand, r.Compare = a.SwapOrAdd, a.Compare
	}
	return body, nil
}

func (n *nic) decodeData(r *rc.Request, body []byte) (err error) {
	if len(body) == 0 {
		return nil
	}
	if word, data := decode[uint32](body); word>>31 == 1 {
		length := int(word << 1 >> 1)
		if length == 0 || length > len(data) || len(data)-length >= 16 {
			return fmt.Errorf("%d bytes of inline data in room for %d", length, len(data))
		}
		r.Flags, r.Local = r.Flags|rc.Inline, data[:length]
		return nil
	}
	s, rest := decode[dataSegment](body)
	if len(rest) > 0 {
		return errors.New("segments after the data segment")
	}
	r.LocalKey = s.Key
	r.Local, err = n.resolve(s)
	return err
}

// retire ends the request that the wire completed, and all before it.
func (q *queue) retire(wireSeq uint16) (request, error) {
	for i, r := range q.flying {
		if r.wireSeq == wireSeq {
			q.flying = q.flying[i+1:]
			return r, nil
		}
	}
	return request{}, fmt.Errorf("the wire completed request %#x, which is not in flight", wireSeq)
}

// A register serves all queue pairs, as that of a thread domain does.
type register struct {
	memory     []byte
	half, turn int
}

func (r *register) init(half int) {
	*r = register{memory: scribble(make([]byte, max(2*half, 64))), half: half}
}

// take checks what one doorbell wrote against the last of count requests.
func (r *register) take(last []byte, count int) error {
	at := r.turn * r.half
	r.turn = 1 - r.turn
	length := 8
	if !untouched(r.memory[at+length:]) && count == 1 && len(last) <= r.half {
		length = len(last)
	}
	if !bytes.Equal(r.memory[at:at+length], last[:length]) {
		return fmt.Errorf("the register has %x at %d, but the ring has %x", r.memory[at:at+length], at, last[:length])
	}
	scribble(r.memory[at : at+length])
	if !untouched(r.memory) {
		return fmt.Errorf("the register was written beyond the %d bytes at %d", length, at)
	}
	return nil
}
