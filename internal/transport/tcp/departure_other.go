//go:build !linux && !darwin

package tcp

import "github.com/weft-hpc/weft/internal/transport"

// socketDeparture cannot ask this system what has been acknowledged.
func socketDeparture(int) transport.Departure { return transport.InSystem }

func widenInput(int) {}
