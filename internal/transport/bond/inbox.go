package bond

import (
	"slices"
	"sort"
)

// maxIslands bounds the separate stretches that wait behind a gap. A sender
// changes lanes only for stripeFrom bytes or more, or when a lane comes or goes.
const maxIslands = 4 * Window / stripeFrom

// An inbox puts a stream back in order. Bytes may arrive twice, and are then the same.
type inbox struct {
	ring
	delivered uint64
	islands   []span // held in the ring: beyond delivered, in order, none touching
}

func (in *inbox) live() span {
	if len(in.islands) == 0 {
		return span{in.delivered, in.delivered}
	}
	return span{in.delivered, in.islands[len(in.islands)-1].to}
}

// within reports whether a sender may send the n bytes at offset.
func (in *inbox) within(offset uint64, n int) bool {
	limit := in.delivered + Window
	return offset <= limit && uint64(n) <= limit-offset
}

// ready reports whether the ring holds the next bytes to deliver.
func (in *inbox) ready() bool { return len(in.islands) > 0 && in.islands[0].from == in.delivered }

// place returns where some of the n bytes at offset will be kept.
func (in *inbox) place(offset uint64, n int) []byte {
	in.fit(in.live(), offset+uint64(n))
	return in.run(offset, n)
}

// keep stores data, which lies within the window and at or beyond delivered.
func (in *inbox) keep(offset uint64, data []byte) error {
	if room := in.place(offset, len(data)); &room[0] != &data[0] {
		in.write(offset, data)
	}
	s := span{offset, offset + uint64(len(data))}
	first := sort.Search(len(in.islands), func(i int) bool { return in.islands[i].to >= s.from })
	last := first
	for ; last < len(in.islands) && in.islands[last].from <= s.to; last++ {
		s = span{min(s.from, in.islands[last].from), max(s.to, in.islands[last].to)}
	}
	in.islands = slices.Replace(in.islands, first, last, s)
	if len(in.islands) > maxIslands {
		return violation("over %d gaps in its stream", maxIslands)
	}
	return nil
}

// next returns at most limit bytes to deliver. The inbox must be ready.
func (in *inbox) next(limit int) []byte { return in.run(in.delivered, min(in.islands[0].len(), limit)) }

// advance records that n more bytes have been delivered, from the ring or past it.
func (in *inbox) advance(n int) {
	in.delivered += uint64(n)
	for len(in.islands) > 0 {
		in.islands[0] = in.islands[0].after(in.delivered)
		if in.islands[0].len() > 0 {
			return
		}
		in.islands = slices.Delete(in.islands, 0, 1)
	}
}
