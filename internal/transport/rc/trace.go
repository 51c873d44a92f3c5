package rc

import (
	"fmt"
	"log/slog"
	"strings"
)

// Traced returns a device that logs each request and completion of dev. Wrapping
// the device is what makes the trace free when it is off.
func Traced(dev Device, log *slog.Logger) Device { return tracedDevice{dev, log} }

type tracedDevice struct {
	Device
	log *slog.Logger
}

type tracedPair struct {
	QueuePair
	log *slog.Logger
}

func (d tracedDevice) NewQueuePair() (QueuePair, error) {
	q, err := d.Device.NewQueuePair()
	if err != nil {
		return nil, err
	}
	return tracedPair{q, d.log}, nil
}

func (d tracedDevice) Poll(into []Completion) (int, error) {
	n, err := d.Device.Poll(into)
	for _, c := range into[:n] {
		status := "success"
		if c.Status != Success {
			status = c.Status.err().Error()
		}
		if c.Received {
			d.log.Info("rdma receive", "qp", c.QueuePair, "buffer", c.ID, "bytes", c.Len, "status", status)
		} else {
			d.log.Info("rdma completion", "qp", c.QueuePair, "seq", c.ID, "status", status)
		}
	}
	return n, err
}

var opcodeNames = [...]string{Send: "send", Write: "write", Read: "read", FetchAdd: "fetch-add", CompareSwap: "compare-swap"}

func (q tracedPair) Post(r *Request) {
	var flags []string
	for i, name := range []string{"signaled", "fenced", "inline"} {
		if r.Flags&(1<<i) != 0 {
			flags = append(flags, name)
		}
	}
	q.log.Info("rdma post", "qp", q.Number(), "seq", r.Seq, "op", opcodeNames[r.Op], "flags", strings.Join(flags, ","),
		"bytes", r.Len(), "local", masked(Address(r.Local), r.LocalKey), "remote", masked(r.Remote.Addr, r.Remote.Key))
	q.QueuePair.Post(r)
}

func (q tracedPair) Ring() error {
	err := q.QueuePair.Ring()
	q.log.Info("rdma doorbell", "qp", q.Number(), "error", err)
	return err
}

// masked shows enough to follow a transfer. An address with its key would let any
// connected peer who reads the log reach the memory.
func masked(addr uint64, key uint32) string {
	if key == 0 {
		return "none"
	}
	return fmt.Sprintf("*%06x key *%x", addr&0xffffff, key>>8&0xf)
}
