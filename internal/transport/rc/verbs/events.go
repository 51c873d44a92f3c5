//go:build rdma && cgo && linux

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// openEvents gives the adapter's event descriptor to Go's own poller, so that
// watching it costs the data path nothing.
func (d *Device) openEvents() error {
	fd, err := unix.FcntlInt(uintptr(d.c.context.async_fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return d.refused("watch its events", err)
	}
	err = unix.SetNonblock(fd, true)
	d.events = os.NewFile(uintptr(fd), d.port.Device+" events")
	if err != nil {
		return d.refused("watch its events", err)
	}
	return nil
}

// Report implements [rc.Device].
func (d *Device) Report(report func(rc.Event)) {
	d.report = report
	conn, _ := d.events.SyscallConn() // fails only for a nil file
	d.reading.Go(func() {
		_ = conn.Read(func(uintptr) (done bool) { return !d.readEvents(report) }) // ends when Close closes the file
	})
}

// readEvents passes on those that wait, and reports whether more can come.
func (d *Device) readEvents(report func(rc.Event)) bool {
	for {
		var ev C.struct_weft_event
		switch err := errno(C.weft_get_event(d.c, &ev)); {
		case errors.Is(err, syscall.EAGAIN):
			return true
		case errors.Is(err, syscall.EINTR):
			continue
		case err != nil:
			report(rc.Event{Kind: rc.DeviceFailed, Err: fmt.Errorf("%s has gone: %w", d.port.Device, err)})
			return false
		}
		if event, matters := d.translate(&ev); matters {
			report(event)
		}
		// Destroying a queue pair waits for this, so no event outlives its number.
		C.weft_ack_event(&ev)
	}
}

var failures = map[C.enum_ibv_event_type]string{
	C.IBV_EVENT_DEVICE_FATAL:  "has failed",
	C.IBV_EVENT_CQ_ERR:        "has lost its completion queue",
	C.IBV_EVENT_SRQ_ERR:       "has lost its shared receive queue",
	C.IBV_EVENT_QP_FATAL:      "has failed the connection",
	C.IBV_EVENT_QP_REQ_ERR:    "got an invalid request from the peer",
	C.IBV_EVENT_QP_ACCESS_ERR: "refused the peer an access to memory",
}

func (d *Device) translate(ev *C.struct_weft_event) (event rc.Event, matters bool) {
	kind, mine := ev.raw.event_type, uint8(ev.port) == d.port.Number
	event.QueuePair = uint32(ev.qp_num)
	if what, failure := failures[kind]; failure {
		if event.Kind, event.Err = rc.DeviceFailed, errors.New(d.port.Device+" "+what); event.QueuePair != 0 {
			event.Kind = rc.PairFailed
		}
		return event, true
	}
	switch kind {
	case C.IBV_EVENT_QP_LAST_WQE_REACHED:
		event.Kind = rc.LastRequest
		return event, true
	case C.IBV_EVENT_PORT_ERR:
		return rc.Event{Kind: rc.PortDown}, mine
	case C.IBV_EVENT_PORT_ACTIVE:
		return rc.Event{Kind: rc.PortUp}, mine
	case C.IBV_EVENT_GID_CHANGE, C.IBV_EVENT_LID_CHANGE, C.IBV_EVENT_PKEY_CHANGE:
		event = rc.Event{Kind: rc.DeviceFailed, Err: fmt.Errorf("%v has lost its address", d.port)}
		return event, mine && !d.keepsAddress()
	}
	return event, false
}

// keepsAddress tells a change to the entries in use from one to the rest of a table.
func (d *Device) keepsAddress() bool {
	was := d.port
	now, ok := describePort(d.c.context, Port{}, was.Number)
	keepsGID := slices.ContainsFunc(now.GIDs, func(g GID) bool { return g.Index == was.GIDs[0].Index && g.Addr == was.GIDs[0].Addr })
	keepsKey := was.Ethernet || was.partition < len(now.Partitions) && now.Partitions[was.partition] == was.Partitions[was.partition]
	return ok && keepsGID && keepsKey && now.lid == was.lid
}
