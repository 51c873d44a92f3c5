//go:build !linux || weftsim

package poll

// Here no set waits in the netpoller, so none needs a neighbour to wake it.
var neighbours neighbourhood

type neighbourhood struct{}

func (neighbourhood) add(*Set)    {}
func (neighbourhood) remove(*Set) {}

// WakeNeighbours does nothing on this system.
func WakeNeighbours() bool { return false }
