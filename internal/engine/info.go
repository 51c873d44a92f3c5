package engine

import (
	"cmp"
	"slices"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wireup"
)

// A Range is one row of a protocol table.
type Range struct {
	Key  choose.Key
	Name string // of the protocol
	choose.Line
}

// shownPieces is the number of pieces for which scattered layouts are described.
const shownPieces = 64

// Settings returns the settings in force.
func (w *Worker) Settings() map[string]string { return w.settings.Describe() }

// Transports describes every transport.
func (w *Worker) Transports() []wireup.Status { return w.node.Transports() }

// Ranges returns the tables that a link with these limits and costs would have.
// Puts and gets have the same kind of memory on both sides. It needs no lock.
func (w *Worker) Ranges(caps transport.Caps) []Range {
	var ranges []Range
	for _, k := range shownKeys(&caps) {
		for _, line := range w.buildTable(&caps, k).Ranges() {
			line.Overhead = max(line.Overhead, 0) // a measured cost may rise faster than the size
			ranges = append(ranges, Range{k, protocols[line.Protocol].name, line})
		}
	}
	return ranges
}

// Rivals names the protocols that compete for size bytes under k, the cheapest
// by the built-in costs first.
func Rivals(caps transport.Caps, k choose.Key, size int) (names []string) {
	lines := estimates(&caps, k, noProtocol)
	slices.SortStableFunc(lines, func(a, b choose.Line) int { return cmp.Compare(a.Cost(size), b.Cost(size)) })
	for _, line := range lines {
		if line.Min <= size && size <= line.Max {
			names = append(names, protocols[line.Protocol].name)
		}
	}
	return names
}

func shownKeys(caps *transport.Caps) (keys []choose.Key) {
	device := caps.MaxTransfer > 0
	for _, operation := range []choose.Operation{choose.Send, choose.Active, choose.Put, choose.Get} {
		for _, class := range []layout.Class{layout.Contiguous, layout.Scattered, layout.Regular} {
			pieces := shownPieces
			if class == layout.Contiguous {
				pieces = 1
			}
			for _, local := range []choose.Memory{choose.Heap, choose.Registered, choose.Shared} {
				remote := choose.Heap
				switch {
				case operation == choose.Send, operation == choose.Active:
				case device:
					remote = choose.Registered
				case caps.PeerMap && local == choose.Shared:
					remote = choose.Shared
				}
				for _, flags := range []choose.Flags{0, choose.More, choose.FreeSoon, choose.Sync} {
					keys = append(keys, choose.NewKey(operation, flags, class, pieces, local, remote, device && local != choose.Heap))
				}
			}
		}
	}
	return keys
}
