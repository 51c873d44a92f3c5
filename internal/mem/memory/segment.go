package memory

import "sync/atomic"

// A Segment is zeroed, 8-byte aligned memory that stays addressable after its
// release, within a bound on address space.
//
// Where it can be shared it is a sealed memfd: one page whose first word is 1
// while the segment lives, and then the data.
type Segment struct {
	Data []byte
	// FD is what peers map, or -1 where there is nothing to map.
	FD int

	span    span
	filling *filling     // nil unless it may get huge pages
	keepers atomic.Int32 // the owner until Release, and each Keep
}

// A Use is what a mapping is for. Each has a budget of its own, so that peers
// cannot take what the application's own calls need.
type Use uint8

// The uses of a mapping.
const (
	forSegment Use = iota
	ForAccess      // a view of a region that this process has opened
	ForMessage     // a view of a region that a peer sends from
	ForRing        // a link's buffers
)

// A View is a peer's segment, mapped here. Released or revoked, it reads as not
// live and swallows writes, so it can be used without a lock or a count: keep
// the View reachable during each access.
type View struct {
	Data []byte

	live *atomic.Uint32
	span span
	use  Use
}

// LiveWord returns the word that Live loads. Keep the View reachable while using it.
func (v *View) LiveWord() *atomic.Uint32 { return v.live }

// Live reports whether neither side has released the segment. What was read
// from Data counts only if the view was still live afterwards.
func (v *View) Live() bool { return v.live.Load() != 0 }
