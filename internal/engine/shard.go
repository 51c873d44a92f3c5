package engine

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/engine/stream"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

// A Shard is a lock, a poll set and pools, and the endpoints that use them for life.
type Shard struct {
	conn.Env
	messages  msg.Shard
	transfers move.Shard
	oneSided  rma.Shard
	streams   stream.Shard

	load      atomic.Int32         // endpoints that have been placed here and not torn down
	starting  atomic.Int32         // those of them that have not been started
	endpoints list.List[*Endpoint] // those that have a link
	routes    map[routeKey]*choose.Route
	totals    map[string]*count.Set // by transport
	closed    bool
	counting  sync.Mutex // lets one Stats at a time turn the list of endpoints

	trimTimer   progress.Timer
	trimmedTurn uint64
}

// addShard needs w.mu. It returns nil if the worker takes no more shards.
func (w *Worker) addShard() (*Shard, error) {
	s := &Shard{routes: make(map[routeKey]*choose.Route), totals: make(map[string]*count.Set)}
	s.Init(w.log, w.settings.PeerTimeout)
	s.transfers.Init(w.Regions)
	s.oneSided.Init(rma.Devices{Prove: wireup.Prove, AtomicFabric: func() (transport.Fabric, error) {
		best, err := w.node.Fabric()
		if err == nil {
			best, err = w.node.FabricOn(best.Port().Name, &s.Loop.Set)
		}
		return withAtomics(best, err)
	}})
	s.streams.Init(w.Messages.Pool())
	s.trimTimer.Init(s.trim)
	added, err := w.Messages.Grow(&s.messages, &s.Env, func() error { return w.group.Add(&s.Loop) })
	if !added {
		return nil, err
	}
	w.shards = append(w.shards, s)
	s.Loop.Lock()
	defer s.Loop.Unlock()
	s.Loop.AtNext(&s.trimTimer, conn.TrimPeriod)
	return s, nil
}

// place picks the shard of a new endpoint: an empty one if it can, and otherwise
// the one with the fewest. An RDMA link belongs to its device's poll set, which
// is the first shard's.
func (w *Worker) place(peer *wireup.Peer) *Shard {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.shards[0]
	if !peer.OnDevice() {
		s = slices.MinFunc(w.shards, func(a, b *Shard) int { return int(a.load.Load() - b.load.Load()) })
		if s.load.Load() > 0 && len(w.shards) < w.maxShards && !w.closed && !w.leaving {
			if added, err := w.addShard(); added != nil {
				s = added
				s.Loop.Watch()
			} else if err != nil {
				w.log.Debug("no further shard", "reason", err)
			}
		}
	}
	s.load.Add(1)
	s.starting.Add(1)
	return s
}

// A routeKey is what a link's protocols depend on.
type routeKey struct {
	caps transport.Caps
	// A profile's curves for tcp were measured on loopback, and say nothing of TLS, lanes or a real network.
	profiled bool
}

func (w *Worker) routeFor(s *Shard, link transport.Link, peer *wireup.Peer) *choose.Route {
	key := routeKey{caps: link.Caps()}
	key.profiled = key.caps.Name != "tcp" || key.caps == tcp.Caps() && onThisHost(peer)
	if s.routes[key] == nil {
		chooser := w.chooser
		if !key.profiled {
			chooser = choose.Chooser{Prefer: chooser.Prefer}
		}
		s.routes[key] = chooser.Route(key.caps)
	}
	return s.routes[key]
}

func onThisHost(peer *wireup.Peer) bool {
	local, _ := peer.Local.(*net.TCPAddr)
	remote, _ := peer.Remote.(*net.TCPAddr)
	return local != nil && remote != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP))
}

// trim gives back the memory of a shard that nobody has used for a while.
func (s *Shard) trim() {
	if s.Loop.Turn() == s.trimmedTurn {
		s.Buffers.Trim()
		s.transfers.Trim(&s.Env)
		s.messages.Trim()
	}
	s.trimmedTurn = s.Loop.Turn()
	s.Loop.AtNext(&s.trimTimer, conn.TrimPeriod)
}

// stop follows the teardown of the shard's last endpoint. It takes the lock.
func (s *Shard) stop() {
	s.Loop.Lock()
	s.messages.Drop()
	s.transfers.Trim(&s.Env)
	s.Buffers.Trim()
	s.Loop.Unlock()
	s.Loop.Stop()
}
