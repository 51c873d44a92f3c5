package shm

import "github.com/weft-hpc/weft/internal/transport"

// Departure implements [transport.DepartureTeller]. The peer's mapping keeps the ring.
func (l *link) Departure() transport.Departure { return transport.Departed }
