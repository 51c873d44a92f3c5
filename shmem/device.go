package shmem

import (
	"cmp"
	"fmt"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// An RDMA device's atomics need nothing of the target's processor, but they are not
// atomic against a processor's. So a job uses them for every atomic on an element, from
// its own host and its owner too, or for none. It does if it spans hosts and all can.
//
// That is for elements of 8 bytes only. A device has to rewrite the whole word around
// a narrower one, which could undo a put or a local store to its neighbour.

// deviceWord is the size of the elements whose atomics a device does.
const deviceWord = 8

const deviceAccess = weft.RemoteAtomic | weft.DeviceAtomics

// deviceAtomicsAllowed reads the setting.
func deviceAtomicsAllowed() (bool, error) {
	allowed, err := config.ParseSwitch(cmp.Or(config.Env(config.EnvDeviceAtomics), "on"))
	if err != nil {
		return false, fmt.Errorf("%s: %w", config.EnvDeviceAtomics, err)
	}
	return allowed, nil
}

// chooseAtomics sets deviceAtomics, alike on all PEs. Having a device is not enough:
// each PE tries an atomic on itself, and on its parent in the tree.
func (pe *PE) chooseAtomics(allowed bool) error {
	if pe.waiter.allMapped {
		return nil // A processor's atomics are a hundred times as fast.
	}
	var probe *weft.Region
	if allowed {
		probe, _ = pe.worker.Alloc(deviceWord, deviceAccess) // Most hosts have no device.
	}
	if probe != nil {
		defer probe.Close()
	}
	keys, err := pe.keysOfAll(probe)
	if keys == nil {
		return err
	}
	reaches := func(rank int) bool {
		remote, err := pe.openKey(rank, keys[rank])
		if err != nil {
			return false
		}
		defer remote.Close()
		_, err = weft.Load[uint64](pe.ctx, remote, 0)
		return err == nil
	}
	pe.deviceAtomics, err = pe.holdsOnAll(reaches(pe.rank) && reaches(parentOf(pe.rank)))
	return err
}

// holdsOnAll is a step of joining or of growing the heap, which has the world to itself.
func (pe *PE) holdsOnAll(here bool) (bool, error) {
	all := []byte{0}
	if here {
		all[0] = 1
	}
	err := pe.world.reduce(call{op: opGrow}, all, 1, BitAnd[byte])
	return err == nil && all[0] == 1, err
}

// keysOfAll returns the keys of every PE's region, or nil if some PE has none.
func (pe *PE) keysOfAll(region *weft.Region) ([][]byte, error) {
	if all, err := pe.holdsOnAll(region != nil); !all {
		return nil, err
	}
	keys, err := pe.world.gatherParts(call{op: opGrow}, region.Key())
	if err != nil {
		return nil, err
	}
	return keys, nil
}

func (pe *PE) openKey(rank int, key []byte) (*weft.Remote, error) {
	ep, err := pe.dial(rank)
	if err != nil {
		return nil, err
	}
	return ep.Open(pe.ctx, key)
}

// shareWithDevices gives a new segment its deviceKeys. If some PE cannot register
// its copy, as for lack of locked memory, the processors do this segment's atomics.
func (pe *PE) shareWithDevices(s *segment) (err error) {
	if !pe.deviceAtomics {
		return nil
	}
	part, _ := pe.worker.Register(s.memory, deviceAccess) // It closes with the segment.
	if s.deviceKeys, err = pe.keysOfAll(part); s.deviceKeys == nil && part != nil {
		_ = part.Close()
	}
	return err
}

// deviceRemote returns the way to the device's atomics on a rank's copy.
func (a *array) deviceRemote(w *window, rank int) (*weft.Remote, error) {
	if remote := w.device.Load(); remote != nil {
		return remote, nil
	}
	s := a.segment
	remote, err := a.pe.openKey(rank, s.deviceKeys[rank])
	if err != nil {
		return nil, err
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.region == nil {
		_ = remote.Close()
		return nil, errFreed
	}
	if !w.device.CompareAndSwap(nil, remote) {
		_ = remote.Close() // Another goroutine was faster.
	}
	return w.device.Load(), nil
}
