//go:build !linux

package wireup

import (
	"context"

	"github.com/weft-hpc/weft/internal/transport"
)

const shmFix = "run on Linux"

// A rendezvous is nothing where there is no shm.
type rendezvous struct{}

func (*rendezvous) close() {}

func (*handshake) stepAhead() {}

// trySHM declines at this side's first step.
func (h *handshake) trySHM(context.Context, bool) (transport.Link, error) {
	if !h.dialler {
		if _, err := h.hear(); err != nil {
			return nil, err
		}
	}
	return nil, h.tell(nil, expectedError("shared memory needs Linux"))
}

// prepareSocketDir has nothing to do where there is no shm.
func (n *Node) prepareSocketDir() error { return nil }
