package choose

import (
	"cmp"
	"slices"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A Chooser is what one worker's choices depend on besides the link. It does not change.
type Chooser struct {
	Prefer  Protocol // wins wherever it applies
	Profile *Profile
}

func (c Chooser) table(caps *transport.Caps, k Key) Table {
	var lines []Line
	for _, line := range estimates(caps, k, c.Prefer) {
		lines = append(lines, c.Profile.Adjust(caps.Name, Protocol(line.Protocol).String(), k, line)...)
	}
	return Build(lines, func(p uint8) bool { return Protocol(p) == c.Prefer })
}

// A Route is the choices for one kind of link. The endpoints of a shard share it.
type Route struct {
	Unchosen int // the longest message that goes in one frame without a look at the tables, or -1
	Copied   int // the longest frame that the tables fill by copying, for any message from the heap without Sync
	Short    int // the longest that counts as Short
	Eager    int // about the longest that goes eagerly
	Fragment int // the payload of a buffered frame
	Prefer   Protocol
	Caps     transport.Caps
	Tables   *Tables

	contested bool // see [Contests]
}

// PipelineFragment lets a receiver that shares memory copy one frame out while
// the sender copies the next in.
const PipelineFragment = 16 << 10

// FragmentOf returns the payload of the buffered frames of a message of size bytes, which are
// longer if there are many. Each frame waits for its cache lines to cross, and that costs more
// than the last one's lack of overlap.
func (r *Route) FragmentOf(size int) int {
	switch {
	case size >= 16*PipelineFragment:
		return min(max(r.Fragment, 4*PipelineFragment), r.Caps.MaxFrame)
	case size >= 4*PipelineFragment:
		return min(max(r.Fragment, 2*PipelineFragment), r.Caps.MaxFrame)
	}
	return r.Fragment
}

// Route returns the route of links with these limits and costs.
func (c Chooser) Route(caps transport.Caps) *Route {
	r := &Route{Eager: SmallSend, Fragment: caps.MaxFrame, Prefer: c.Prefer, Caps: caps}
	if caps.PeerMap {
		r.Fragment = min(r.Fragment, PipelineFragment)
	}
	r.Tables = NewTables(func(k Key) Table { return c.table(&r.Caps, k) })
	usual := NewKey(Send, 0, layout.Contiguous, 1, Heap, Heap, false)
	r.Unchosen = min(r.longestCopied(usual), SmallSend)
	for _, line := range r.Tables.Table(usual) {
		p := Protocol(line.Protocol)
		if p == Short {
			r.Short = line.Max
		}
		if p.Eager() {
			r.Eager = max(line.Max, SmallSend)
		}
	}
	r.Copied = r.Fragment
	for _, flags := range []Flags{0, More, FreeSoon, More | FreeSoon} {
		for _, op := range []Operation{Send, Active} {
			r.Copied = min(r.Copied, r.longestCopied(NewKey(op, flags, layout.Contiguous, 1, Heap, Heap, false)))
		}
	}
	r.contested = caps.PeerMap && caps.PeerRead && c.Prefer == NoProtocol
	if r.contested {
		r.Eager = wire.MaxEager
	}
	return r
}

// longestCopied returns up to which size k's table only copies into the link's buffers, or -1.
func (r *Route) longestCopied(k Key) int {
	longest := -1
	for _, line := range r.Tables.Table(k) {
		if Protocol(line.Protocol) <= EagerBuffered && line.Min == longest+1 {
			longest = line.Max
		}
	}
	return longest
}

// OneFrame returns the protocol of a message that has at most r.Unchosen or r.Copied bytes.
func (r *Route) OneFrame(size int) Protocol {
	switch {
	case size > r.Short:
		return EagerBuffered
	case size == 0:
		return Empty
	}
	return Short
}

// A Range is one row of a protocol table.
type Range struct {
	Key  Key
	Name string // of the protocol
	Line
}

// Ranges returns the tables that a link with these limits and costs would have.
// Puts and gets have the same kind of memory on both sides.
func (c Chooser) Ranges(caps transport.Caps) []Range {
	var ranges []Range
	for _, k := range shownKeys(&caps) {
		for _, line := range c.table(&caps, k).Ranges() {
			line.Overhead = max(line.Overhead, 0) // a measured cost may rise faster than the size
			ranges = append(ranges, Range{k, Protocol(line.Protocol).String(), line})
		}
	}
	return ranges
}

// Rivals names the protocols that compete for size bytes under k, the cheapest
// by the built-in costs first.
func Rivals(caps transport.Caps, k Key, size int) (names []string) {
	lines := estimates(&caps, k, NoProtocol)
	slices.SortStableFunc(lines, func(a, b Line) int { return cmp.Compare(a.Cost(size), b.Cost(size)) })
	for _, line := range lines {
		if line.covers(size) {
			names = append(names, Protocol(line.Protocol).String())
		}
	}
	return names
}

// shownPieces is the number of pieces for which scattered layouts are described.
const shownPieces = 64

func shownKeys(caps *transport.Caps) (keys []Key) {
	device := caps.MaxTransfer > 0
	for _, operation := range []Operation{Send, Active, Put, Get} {
		for _, class := range []layout.Class{layout.Contiguous, layout.Scattered, layout.Regular} {
			pieces := shownPieces
			if class == layout.Contiguous {
				pieces = 1
			}
			for _, local := range []Memory{Heap, Registered, Shared} {
				remote := Heap
				switch {
				case operation == Send, operation == Active:
				case device:
					remote = Registered
				case caps.PeerMap && local == Shared:
					remote = Shared
				}
				for _, flags := range []Flags{0, More, FreeSoon, Sync} {
					keys = append(keys, NewKey(operation, flags, class, pieces, local, remote, device && local != Heap))
				}
			}
		}
	}
	return keys
}
