package rc

import (
	"fmt"
	"log/slog"
	"math"
	"sync"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

// Config sizes a fabric.
type Config struct {
	Sizes // to open the device with

	Port transport.Port
	Log  *slog.Logger // for what happens to the port; nil for silence

	// TearDownAside has other goroutines destroy broken links, if the device allows
	// that. Without it, a simulation can replay a seed.
	TearDownAside bool

	NoPaging  bool // pin all memory, even if the device can page on demand
	Fragments int  // registered buffers for sending, which all links share

	// ReceiveStep is how many receive buffers each link adds to the shared queue,
	// up to Receives. With zero it has them all from the start.
	ReceiveStep int

	Pending   int // operations that a link accepts beyond those it can post
	Window    int // frames that a link may send ahead of its peer's reading; 0: any number
	ReadBytes int // bytes of gets that may be under way on all links; 0: any number
}

// Defaults pins about 3 MiB, so that two workers fit the usual limit of 8 MiB.
func Defaults() Config {
	return Config{
		Sizes:     Sizes{SendQueue: 256, Completions: 7168, Receives: 256, Inline: 128},
		Fragments: 128,
		Pending:   64,
		Window:    512,
	}
}

const (
	signalEvery     = 64 // posts for each completion asked for
	signalFragments = 16 // or so many posts that hold a fragment
	lowCredits      = 64 // completion credits at which silent links must return theirs
	ringEvery       = 16 // most frames that wait for a doorbell
	shareDivisor    = 64 // of the free completion credits, one link may hold this part once half are gone
	pollBatch       = 32 // completions taken from the device at once
	repostBatch     = 16 // receive buffers given back at once
	quantum         = 8  // posts in one link's turn
)

// A Fabric is a device with the resources that its links share. It implements
// [transport.Fabric], and is one source of its set.
type Fabric struct {
	dev    Device
	limits Limits
	cfg    Config
	set    *poll.Set
	handle *poll.Handle
	links  map[uint32]*link // by queue pair, while that exists
	err    error            // why the device is no longer usable
	buffers
	setup setup
	inbox inbox

	freeing sync.Mutex // keeps a crowd of teardowns from taking a thread each

	credits     int // free entries of the completion queue
	lowCredits  int
	halfCredits int
	readCredits int // in bytes; the last get may overdraw them
	slots       slotCosts

	ready      line // links that have something to post and their own resources for it
	unsignaled line // links whose last post may be unsignalled
	writable   line // links that were refused for reasons that may have passed
	doomed     line // links that are lost, and still have their queue pairs

	request Request // scratch, so that posting allocates nothing
	unrung  *link   // has the posts that wait for a doorbell
	batched int     // how many
	spare   *op

	polled  [pollBatch]Completion
	backlog fifo.Queue[event]

	counters [numCounters]uint64
}

// Open makes a fabric of a device that was opened with cfg.Sizes, and adds it to
// set, whose lock it takes only for that. It owns the device even if it fails.
func Open(dev Device, set *poll.Set, cfg Config) (*Fabric, error) {
	f := &Fabric{
		dev: dev, limits: dev.Limits(), cfg: cfg, set: set,
		links:      make(map[uint32]*link),
		ready:      line{bit: 1},
		unsignaled: line{bit: 2},
		writable:   line{bit: 4},
		doomed:     line{bit: 8},
		setup:      setup{unconnected: make(map[*link]struct{})},
		inbox:      inbox{last: make(map[uint32]chan struct{})},
	}
	if cfg.Log == nil {
		f.cfg.Log = slog.New(slog.DiscardHandler)
	}
	if err := f.open(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Fabric) open() (err error) {
	f.limits.Paging = f.limits.Paging && !f.cfg.NoPaging
	f.limits.Inline = min(f.limits.Inline, maxMessage)
	f.slots = newSlotCosts(f.dev, f.limits)
	if lim := f.limits; lim.MaxMessage < maxMessage || lim.SendSlots < 2*f.slots.most ||
		lim.SendSlots > MaxSendSlots || lim.Completions < 1 || lim.Receives < 1 {
		return &Unusable{
			Reason: fmt.Sprintf("the device's limits are too tight (%+v)", lim),
			Fix:    "use another device or transport",
		}
	}
	f.credits = f.limits.Completions
	f.halfCredits = (f.credits + 1) / 2
	f.lowCredits = min(lowCredits, f.halfCredits)
	if f.readCredits = f.cfg.ReadBytes; f.readCredits == 0 {
		f.readCredits = math.MaxInt
	}
	if err := f.openBuffers(); err != nil {
		return err
	}
	// No device wakes anyone before its first Arm, by when there is a handle.
	fd := f.dev.Watch(func() { f.handle.Wake() })
	f.set.Mu.Lock()
	defer f.set.Mu.Unlock()
	if f.handle, err = f.set.Add((*source)(f), fd, poll.Memory); err != nil {
		return err
	}
	f.dev.Report(f.report)
	return nil
}

// Close implements [transport.Fabric]. It also closes any link that is left.
func (f *Fabric) Close() {
	if f.dev == nil {
		return
	}
	f.setup.close()
	for _, l := range f.links {
		l.Close()
		l.destroyPair()
	}
	for f.backlog.Len() > 0 {
		if ev := f.backlog.Pop(); ev.done != nil {
			ev.done.Complete(0, transport.ErrClosed)
		}
	}
	if f.handle != nil {
		f.handle.Remove()
	}
	f.setup.unpin()
	f.dev.Close()
	f.dev, f.err = nil, transport.ErrClosed
}

// Atomics implements [transport.Fabric].
func (f *Fabric) Atomics() bool { return f.limits.Atomics }

// Paging implements [transport.Fabric].
func (f *Fabric) Paging() bool { return f.limits.Paging }

// Port implements [transport.Fabric].
func (f *Fabric) Port() transport.Port { return f.cfg.Port }

// Caps describes a link to a device like this one. It needs no lock.
func (f *Fabric) Caps() transport.Caps { return f.limits.Caps() }

// Caps describes a link between two devices like this one.
func (lim Limits) Caps() transport.Caps {
	const (
		copyByte     = 0.05 // each side copies a frame once, and posts it or its buffer
		handling     = 60
		register     = 20000 // two system calls and two commands to the adapter
		registerByte = 0.06  // pinning pages
	)
	return transport.Caps{
		Name:        lim.Name,
		MaxShort:    min(max(lim.Inline-headerSize, 0), maxFrame),
		MaxFrame:    maxFrame,
		Batches:     true,
		MaxBounce:   maxFrame,
		MaxTransfer: min(lim.MaxMessage, 1<<30),
		GetAlign:    max(lim.GetAlign, 1),
		Atomics:     lim.Atomics,
		Paging:      lim.Paging,
		Costs: transport.Costs{
			Latency:      lim.Latency,
			Frame:        lim.Post + handling,
			Byte:         lim.Byte + 2*(copyByte+(lim.Post+handling)/maxFrame),
			Direct:       lim.Post + lim.Latency,
			DirectByte:   lim.Byte,
			Register:     register,
			RegisterByte: registerByte,
		},
	}
}

// slotCosts remembers the answers of Device.Slots.
type slotCosts struct {
	plain  [CompareSwap + 1]int
	inline [Write + 1][]uint16 // by length
	most   int
}

func newSlotCosts(dev Device, lim Limits) (c slotCosts) {
	for op := range c.plain {
		c.plain[op] = dev.Slots(Opcode(op), 0)
		c.most = max(c.most, c.plain[op])
	}
	for op := range c.inline {
		c.inline[op] = make([]uint16, lim.Inline+1)
		for n := 1; n <= lim.Inline; n++ {
			slots := dev.Slots(Opcode(op), n)
			c.inline[op][n] = uint16(slots)
			c.most = max(c.most, slots)
		}
	}
	return c
}

func (c *slotCosts) of(o *op) int {
	if o.flags&Inline != 0 {
		return int(c.inline[o.code][len(o.local)])
	}
	return c.plain[o.code]
}

// A line is a queue in which a link stands at most once.
type line struct {
	fifo.Queue[*link]
	bit uint8 // of link.lines
}

func (q *line) join(l *link) {
	if l.lines&q.bit == 0 {
		l.lines |= q.bit
		q.Push(l)
	}
}

func (q *line) next() *link {
	l := q.Pop()
	l.lines &^= q.bit
	return l
}

func (q *line) leave(l *link) {
	if l.lines&q.bit == 0 {
		return
	}
	for range q.Len() {
		if other := q.next(); other != l {
			q.join(other)
		}
	}
}
