package mlx5

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe" // to load the owner bit atomically from the ring's bytes

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// CompletionMemory is what the NIC shares of an empty completion queue.
type CompletionMemory struct {
	Ring      []byte     // a power of two of entries, each marked invalid
	EntrySize int        // 64 or 128
	Record    *[2]uint32 // the doorbell record
	Page      []byte     // the register page, at least to the end of the arming doorbell
	Number    uint32
}

// The words of a completion queue's doorbell record, and what they hold. The
// header does not give these; they are what rdma-core's provider writes.
const (
	recordConsumer = 0
	recordArm      = 1

	consumerMask = 1<<24 - 1
	noticeShift  = 28
	noticeMask   = 3
)

const queueMask = 1<<24 - 1

type completionRing struct {
	CompletionMemory
	count    uint32 // entries
	consumer uint32 // completions ever taken
	notices  uint32 // notices ever consumed
}

func (c *completionRing) open(m CompletionMemory) error {
	switch {
	case m.EntrySize != completionSize && m.EntrySize != 2*completionSize:
		return fmt.Errorf("completion entries of %d bytes", m.EntrySize)
	case !isPowerOfTwo(len(m.Ring)) || len(m.Ring) < m.EntrySize:
		return fmt.Errorf("a completion ring of %d bytes", len(m.Ring))
	case len(m.Page) < armDoorbell+doorbellSize:
		return fmt.Errorf("a register page of %d bytes", len(m.Page))
	}
	*c = completionRing{CompletionMemory: m, count: uint32(len(m.Ring) / m.EntrySize)}
	return nil
}

// next returns the oldest entry that the NIC has written, or nil. The NIC
// flips the owner bit that it writes on each lap of the ring.
func (c *completionRing) next() []byte {
	entry := c.Ring[int(c.consumer&(c.count-1))*c.EntrySize:][:c.EntrySize]
	// Pairs with the NIC's write of this word, which it makes after the rest of
	// the entry and any payload.
	last := atomic.LoadUint32((*uint32)(unsafe.Pointer(&entry[len(entry)-4]))) >> 24
	if last>>kindShift == kindInvalid || (last&ownerBit != 0) != (c.consumer&c.count != 0) {
		return nil
	}
	loadFence()
	c.consumer++
	return entry
}

// arm asks for a notice once there is a completion past the consumer index. The
// NIC ignores a request that carries the number of a notice it has already sent.
func (c *completionRing) arm() {
	request := c.notices&noticeMask<<noticeShift | armAny | c.consumer&consumerMask
	word := bits.ReverseBytes64(uint64(request)<<32 | uint64(c.Number))
	ringDoorbell(&c.Record[recordArm], toNIC(request), &c.Page[armDoorbell], word)
}

func (d *device) Poll(into []rc.Completion) (n int, err error) {
	c := &d.completions
	for ; n < len(into); n++ {
		entry := c.next()
		if entry == nil {
			break
		}
		if err = d.parse(entry, &into[n]); err != nil {
			break
		}
	}
	if n > 0 {
		publish(&c.Record[recordConsumer], toNIC(c.consumer&consumerMask))
	}
	return n, err
}

func (d *device) parse(entry []byte, to *rc.Completion) error {
	c := (*[completionSize]byte)(entry[len(entry)-completionSize:])
	*to = rc.Completion{
		QueuePair: be.Uint32(c[completionQueue:]) & queueMask,
		ID:        be.Uint16(c[completionCounter:]),
	}
	kind := c[completionKindOwner] >> kindShift
	scattered := c[completionKindOwner]&(scatter32|scatter64) != 0
	switch kind {
	case kindRequest:
		if scattered {
			return d.scatterReply(entry, to)
		}
	case kindRequestError:
		to.Status = status(c[completionSyndrome])
	case kindReceive, kindReceiveError:
		b, ok := d.receives.take(to.ID)
		if !ok {
			return fmt.Errorf("mlx5: a completion for receive entry %d, which is not posted", to.ID)
		}
		to.ID, to.Received = b.ID, true
		if kind == kindReceiveError {
			to.Status = status(c[completionSyndrome])
			break
		}
		to.Len = be.Uint32(c[completionLength:])
		if uint64(to.Len) > uint64(len(b.Buf)) {
			// The NIC does not look at the buffer of a message that it scatters.
			to.Len, to.Status = 0, rc.LocalFault
		} else if scattered {
			return scatter(b.Buf[:to.Len], entry)
		}
	default:
		return fmt.Errorf("mlx5: a completion of unknown kind %d", kind)
	}
	return nil
}

// scatterReply never meets a GPU's memory: the kernel lets replies be scattered only
// on queue pairs that signal every request or ask for it, and these do neither.
func (d *device) scatterReply(entry []byte, c *rc.Completion) error {
	d.mu.Lock()
	q := d.queues[c.QueuePair]
	d.mu.Unlock()
	if q == nil {
		c.Status = rc.Flushed // its ring is gone, and the destination may be too
		return nil
	}
	return scatter(q.destination(c.ID), entry)
}

// scatter fills dst with the payload that the NIC left in a completion entry.
func scatter(dst, entry []byte) error {
	at := len(entry) - completionSize
	payload := entry[:at]
	if entry[at+completionKindOwner]&scatter32 != 0 {
		payload = entry[at : at+32]
	}
	if len(dst) > len(payload) {
		return fmt.Errorf("mlx5: a payload of %d bytes in a completion with room for %d", len(dst), len(payload))
	}
	copy(dst, payload)
	return nil
}

func status(syndrome uint8) rc.Status {
	switch syndrome {
	case syndromeFlushed:
		return rc.Flushed
	case syndromeRetries, syndromeNotReady:
		return rc.RetryExceeded
	case syndromeRemoteAccess:
		return rc.RemoteAccess
	case syndromeBadResponse, syndromeRemoteInvalid, syndromeRemoteOperation, syndromeRemoteAborted:
		return rc.RemoteFault
	default:
		return rc.LocalFault
	}
}
