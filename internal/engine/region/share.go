package region

// A peer on this host maps an Alloc region through its descriptor. The kernel
// knows two kinds of mapping, and a peer gets one only if the region's rights
// allow all that it can do with it.

import "github.com/weft-hpc/weft/internal/transport"

// readsAndWrites reports whether a peer can do both anyway, as it can with atomics alone.
func (a Access) readsAndWrites() bool { return a&Atomic != 0 || a&(Read|Write) == Read|Write }

func (a Access) onlyReads() bool { return a&(Read|Write|Atomic) == Read }

func (r *Region) mappable() bool { return r.segment != nil && r.segment.FD >= 0 && len(r.Data) > 0 }

// Share passes the region under a name to a peer that has its key, and reports
// whether it did. The caller has a Hold that has not been told of the close.
func (r *Region) Share(peer transport.PeerMemory, name uint64) bool {
	if r.Access.readsAndWrites() {
		return r.mappable() && peer.Share(name, r.segment.FD)
	}
	return r.ShareForReading(peer, name)
}

// ShareForReading is Share for a mapping that cannot change the region.
func (r *Region) ShareForReading(peer transport.PeerMemory, name uint64) bool {
	return r.mappable() && r.Access&Read != 0 && r.segment.WithReadOnlyFD(func(fd int) bool { return peer.Share(name, fd) })
}
