package rc_test

import (
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// A read or a message pushes only the writes that take its own way over the bus.
func TestPutsIntoDevicesTakeEffectInTime(t *testing.T) {
	const devices = 20 // more than a link keeps track of
	var memory [devices][1]byte
	l := newLab(t, simnic.Options{Reorders: true, RelaxedOnly: true, PeerMemory: func(addr uint64, _ int) []byte {
		return memory[addr-rc.Address(memory[0][:])][:]
	}})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	near, far := l.connect(a, b)
	rdma := near.RDMA()
	signal, exposed := l.register(b, 1)
	var targets [devices]transport.Target
	for i := range targets {
		r, err := b.RegisterDMABuf(memory[i][:], -1, 0, transport.RemoteRead|transport.RemoteWrite)
		must(t, err)
		defer r.Close()
		targets[i] = r.Target(memory[i][:])
		targets[i].OnDevice = true
	}
	for round := byte(1); round < 240; round++ {
		written := targets[:1+int(round)%devices]
		for _, at := range written {
			rdma.Put([]byte{round}, nil, at, nil)
		}
		var drained result
		frames := far.received
		switch round % 3 {
		case 0:
			rdma.Drain(&drained)
		case 1:
			near.send(1)
		default:
			rdma.Fence()
			rdma.Put([]byte{round}, nil, exposed.Target(signal), nil)
		}
		for drained.calls == 0 && far.received == frames && signal[0] != round {
			l.Step()
			a.Set.Poll()
			b.Set.Poll()
		}
		for i := range written {
			if memory[i][0] != round {
				t.Fatalf("round %d: the put into device %d is not in place", round, i)
			}
		}
	}
	l.run(a, b)
}
