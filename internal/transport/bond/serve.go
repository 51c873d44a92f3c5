package bond

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

// The records between the devices of two bonds. Each request gets one answer, in order.
const (
	kindPut    kind = 1 + iota // Bulk; A key, B address; payload data. Answered by kindDone.
	kindGet                    // A length<<32 | key, B address. Answered by kindData.
	kindLookup                 // A key. Answered by kindKeys.
	kindFence                  // A slot, B generation. Answered by kindDone, once that lane is destroyed.
	kindPing                   // Answered by kindDone.

	kindDone // A how many requests it answers
	kindData // Bulk; payload data
	kindKeys // payload remoteKeys
)

// maxAnswers, for each slot, is more than a correct peer can be owed.
const maxAnswers = 4 * maxOps * maxPieces

func targetHeader(at transport.Target) transport.Header {
	return transport.Header{Op: transport.Bulk, A: uint64(at.Key), B: at.Addr}
}

// server is the state of requests and answers in the stream.
type server struct {
	asked fifo.Queue[question]
	owed  fifo.Queue[record]
}

// A question is a request that awaits its answer.
type question struct {
	kind kind
	op   *op
	into []byte // what a get still lacks
	key  uint32
}

func (d *device) ask(k kind, h transport.Header, payload []byte, q question) bool {
	if !d.bond.write(k, h, payload) {
		return false
	}
	q.kind = k
	d.asked.Push(q)
	return true
}

// take handles a record of the peer's device, or a piece of one.
func (d *device) take(r record, payload []byte) (err error) {
	cpu.RaceAcquire()
	defer cpu.RaceRelease()
	d.bond.handle.Heat()
	switch r.kind {
	case kindPut:
		at := transport.Target{Addr: r.B, Key: uint32(r.A)}
		err = d.fabric.use(at, len(payload), transport.RemoteWrite, func(b []byte) { copy(b, payload) })
		if len(payload) < r.length {
			return err
		}
	case kindFence:
		err = d.bond.fence(int(min(r.A, uint64(len(d.bond.slots)))), r.B)
	case kindGet:
		if r.A>>32 == 0 || r.A>>32 > maxTransfer {
			return violation("a get of %d bytes", r.A>>32)
		}
	case kindLookup, kindPing:
	case kindDone, kindData, kindKeys:
		return d.answered(r, payload)
	default:
		return violation("a record of kind %d", r.kind)
	}
	if err != nil {
		return err
	}
	return d.owe(r)
}

func (d *device) owe(r record) error {
	n := d.owed.Len()
	switch {
	case n >= maxAnswers*len(d.bond.slots):
		return violation("it keeps asking and reads no answers")
	case r.kind == kindGet, r.kind == kindLookup:
		d.owed.Push(r)
	case n > 0 && d.owed.At(n-1).kind == kindDone:
		d.owed.At(n-1).A++
	default:
		d.owed.Push(record{Header: transport.Header{A: 1}, kind: kindDone})
	}
	return nil
}

// answer writes what is owed. Lanes that were given up must have been closed.
func (d *device) answer() {
	b := d.bond
	for written := true; written && d.owed.Len() > 0; {
		switch r := d.owed.At(0); r.kind {
		case kindDone:
			written = b.write(kindDone, r.Header, nil)
		case kindLookup:
			written = b.write(kindKeys, transport.Header{}, d.describe(uint32(r.A)))
		default:
			at := transport.Target{Addr: r.B, Key: uint32(r.A)}
			err := d.fabric.use(at, int(r.A>>32), transport.RemoteRead, func(data []byte) {
				written = b.write(kindData, transport.Header{Op: transport.Bulk}, data)
			})
			if cpu.RaceRelease(); err != nil {
				b.fail(err)
				return
			}
		}
		if written {
			d.owed.Pop()
		}
	}
}

func (d *device) answered(r record, payload []byte) (err error) {
	count := uint64(1)
	if r.kind == kindDone {
		count = r.A
	}
	for range count {
		if d.asked.Len() == 0 || answerTo(d.asked.At(0).kind) != r.kind {
			return violation("an answer of kind %d that nothing asked for", r.kind)
		}
		switch q := d.asked.At(0); q.kind {
		case kindGet:
			if r.length != len(q.into) {
				return violation("%d bytes in answer to a get of %d", r.length, len(q.into))
			}
			if q.into = q.into[copy(q.into, payload):]; len(q.into) > 0 {
				return nil
			}
		case kindLookup:
			d.keys[q.key], err = parseKeys(payload)
		case kindFence:
			d.fencing--
		}
		if q := d.asked.Pop(); q.op != nil {
			d.settle(q.op)
		}
	}
	return err
}

func answerTo(request kind) kind {
	switch request {
	case kindGet:
		return kindData
	case kindLookup:
		return kindKeys
	}
	return kindDone
}
