//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import "github.com/weft-hpc/weft"

//export weft_go_act
func weft_go_act(f *C.struct_failure, action C.enum_action, handle C.uint64_t) C.int {
	id := uint64(handle)
	if action != C.action_arm {
		return report(f, act(action, id))
	}
	q, err := queues.get(id)
	if err == nil && !q.value.inner.Arm() {
		if _, err = q.value.inner.Descriptor(); err == nil {
			return C.WEFT_PENDING
		}
	}
	return report(f, err)
}

func act(action C.enum_action, id uint64) error {
	switch action {
	case C.action_close_message:
		return with(messages.take, id, (*message).close)
	case C.action_cancel:
		return with(requests.get, id, func(r *request) error { r.cancel(); return nil })
	case C.action_close_queue:
		return closeQueue(id)
	case C.action_close_worker:
		return closeWorker(id)
	case C.action_close_listener:
		return with(listeners.take, id, func(l **weft.Listener) error { return (*l).Close() })
	case C.action_close_region:
		return with(regions.take, id, (*region).Close)
	case C.action_close_remote:
		return with(remotes.take, id, (*remote).Close)
	case C.action_release_memory:
		return with(memories.take, id, func(letGo *func()) error { (*letGo)(); return nil })
	case C.action_close_endpoint, C.action_abort_endpoint:
		e, err := takeEndpoint(id)
		if err != nil {
			return err
		}
		if action == C.action_close_endpoint {
			return e.Close()
		}
		e.Abort()
		return nil
	}
	_, e, err := getEndpoint(id)
	if err != nil {
		return err
	}
	if action == C.action_check_endpoint {
		return e.Err()
	}
	e.Fence()
	return nil
}

// with applies do to the record that find gives for a handle.
func with[T any](find func(uint64) (*entry[T], error), id uint64, do func(*T) error) error {
	e, err := find(id)
	if err != nil {
		return err
	}
	return do(&e.value)
}
