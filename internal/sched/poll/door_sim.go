//go:build weftsim

package poll

import (
	"slices"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
)

// A Door is the simulator's model of one.
type Door struct {
	fd   int
	rung bool
	sets []*Set
}

// OpenDoor returns a door that watches no set.
func OpenDoor() (*Door, error) {
	d := new(Door)
	d.fd = world.NewDescriptor(func() bool {
		return d.rung || slices.ContainsFunc(d.sets, func(s *Set) bool { return slices.ContainsFunc(s.sys.watched, isReady) })
	})
	return d, nil
}

// FD returns the descriptor.
func (d *Door) FD() int { return d.fd }

// Watch adds s, unless it has been added.
func (d *Door) Watch(s *Set) error {
	if !slices.Contains(d.sets, s) {
		d.sets = append(d.sets, s)
	}
	return nil
}

// Ring makes the descriptor readable.
func (d *Door) Ring() { d.rung = true }

// Silence undoes Ring.
func (d *Door) Silence() { d.rung = false }

// Close does nothing.
func (*Door) Close() {}
