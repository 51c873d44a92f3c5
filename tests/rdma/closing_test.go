package rdma

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

const watchedSize = 24

// A watchedDevice makes a call before it pins or unpins memory of watchedSize.
type watchedDevice struct {
	rc.Device
	before func(call string)
}

type watchedMemory struct {
	rc.Memory
	before func(call string)
}

func (d watchedDevice) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	if len(b) != watchedSize {
		return d.Device.Register(b, rights)
	}
	d.before("pin")
	m, err := d.Device.Register(b, rights)
	return watchedMemory{m, d.before}, err
}

func (m watchedMemory) Close() {
	m.before("unpin")
	m.Memory.Close()
}

// The network fails the test if a device closes while it has a registration.
func TestWorkerClosesWhileARegionComesOrGoes(t *testing.T) {
	for _, during := range []string{"pin", "unpin"} {
		t.Run(during, func(t *testing.T) {
			var w *weft.Worker
			var closing sync.WaitGroup
			defer closing.Wait()
			closeWorker := func(call string) {
				if call == during {
					closing.Go(func() { _ = w.Close() }) // It has no endpoint to fail on.
					time.Sleep(50 * time.Millisecond)    // for it to get as far as it can
				}
			}
			network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant})
			defer wireup.ReplaceDevices(func(sizes rc.Sizes) (rc.Device, error) {
				device, err := network.Open(sizes)
				return watchedDevice{device, closeWorker}, err
			})()
			w, err := weft.NewWorker(weft.Config{Transports: []string{"rc"}})
			testbed.Check(t, err)
			region, err := w.Alloc(watchedSize, weft.RemoteAll|weft.DeviceAtomics)
			if during == "pin" && errors.Is(err, weft.ErrClosed) {
				return
			}
			testbed.Check(t, err)
			_ = region.Close() // The worker may have been first.
		})
	}
}
