package bond

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	maxCachedKeys = 1024
	// keyTicks is how long a key is remembered: far less than its owner needs to come round to it again.
	keyTicks = 600
)

// remoteKeys is what a key of the peer's Fabric stands for. On the wire it is
//
//	| base (8) | size (8) | rights | and for each lane: slot | atomics | key (4) | generation (8) | nearness |
type remoteKeys struct {
	grant
	lanes []laneKey
	ticks int
}

type laneKey struct {
	slot       int
	atomics    bool
	key        uint32
	generation uint64
	nearness   uint8
}

const grantSize, laneKeySize = 17, 15

func (k *remoteKeys) on(l *lane) *laneKey {
	for i := range k.lanes {
		if k.lanes[i].slot == l.Slot && k.lanes[i].generation == l.Generation {
			return &k.lanes[i]
		}
	}
	return nil
}

func parseKeys(b []byte) (*remoteKeys, error) {
	if len(b) < grantSize || (len(b)-grantSize)%laneKeySize != 0 {
		return nil, violation("keys of %d bytes", len(b))
	}
	le := binary.LittleEndian
	k := &remoteKeys{grant: grant{le.Uint64(b), le.Uint64(b[8:]), transport.Rights(b[16])}}
	for l := range slices.Chunk(b[grantSize:], laneKeySize) {
		k.lanes = append(k.lanes, laneKey{int(l[0]), l[1] != 0, le.Uint32(l[2:]), le.Uint64(l[6:]), l[14]})
	}
	return k, nil
}

// describe encodes one of this side's keys. One that is unknown allows nothing.
// Only lanes that are attached are named, so a fence reaches every lane that the peer may write through.
func (d *device) describe(key uint32) []byte {
	f := d.fabric
	f.mu.RLock()
	defer f.mu.RUnlock()
	r := f.byKey[key]
	if r == nil {
		return make([]byte, grantSize)
	}
	le := binary.LittleEndian
	b := append(le.AppendUint64(le.AppendUint64(nil, r.base), r.size), byte(r.rights))
	for _, l := range d.bond.carriers {
		if l.rdma == nil {
			continue
		}
		port := l.rdma.Fabric()
		if inner := r.on(port); inner != nil {
			var atomics byte
			if port.Port().Name == r.exposed.AtomicPort {
				atomics = 1
			}
			b = le.AppendUint64(le.AppendUint32(append(b, byte(l.Slot), atomics), inner.Target(r.exposed.Bytes).Key), l.Generation)
			b = append(b, inner.nearness)
		}
	}
	return b
}

// A keyCache holds the peer's answers. A nil entry has been asked for.
type keyCache map[uint32]*remoteKeys

// keysFor returns what a key stands for, or nil until the peer has said.
func (d *device) keysFor(key uint32) *remoteKeys {
	known, asked := d.keys[key]
	if asked || !d.ask(kindLookup, transport.Header{A: uint64(key)}, nil, question{key: key}) {
		return known
	}
	if len(d.keys) >= maxCachedKeys {
		d.keys.forget()
	}
	if d.keys == nil {
		d.keys = make(keyCache)
	}
	d.keys[key] = nil
	return nil
}

// forget follows a change of lanes. After a failure it also shows whether the memory is still there.
func (c keyCache) forget() {
	maps.DeleteFunc(c, func(_ uint32, k *remoteKeys) bool { return k != nil })
}

// age forgets answers that are old, or that lack a lane which the peer may have by now.
func (c keyCache) age(lanes int) {
	maps.DeleteFunc(c, func(_ uint32, k *remoteKeys) bool {
		if k == nil {
			return false
		}
		k.ticks++
		return k.ticks > keyTicks || len(k.lanes) < lanes
	})
}
