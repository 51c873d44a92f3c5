package software

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

type raftLayer struct {
	net.Listener
	host host
}

func (l raftLayer) Dial(addr raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return l.host.dial(ctx, string(addr))
}

// A ledger is a state machine that keeps the set of entries applied to it.
type ledger struct {
	raft.MockFSM // for snapshots, which these logs are too short for
	entries      sync.Map
}

func (l *ledger) Apply(entry *raft.Log) any {
	l.entries.Store(string(entry.Data), true)
	return nil
}

type replica struct {
	*raft.Raft
	ledger *ledger
}

func startReplicas(t *testing.T, network string, count int) []replica {
	var (
		transports []*raft.NetworkTransport
		members    raft.Configuration
		replicas   []replica
	)
	for i := range count {
		h := newHost(t, network)
		transports = append(transports, raft.NewNetworkTransport(raftLayer{h.listener(t), h}, 3, patience, io.Discard))
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(fmt.Sprint(i)), Address: transports[i].LocalAddr()})
	}
	for i, transport := range transports {
		cfg := raft.DefaultConfig()
		cfg.LocalID, cfg.LogOutput = members.Servers[i].ID, io.Discard
		const timeout = 150 * time.Millisecond
		cfg.HeartbeatTimeout, cfg.ElectionTimeout, cfg.LeaderLeaseTimeout = timeout, timeout, timeout
		store, state := raft.NewInmemStore(), new(ledger)
		r, err := raft.NewRaft(cfg, state, store, store, raft.NewInmemSnapshotStore(), transport)
		check(t, err)
		t.Cleanup(func() { check(t, r.Shutdown().Error()) })
		if err := r.BootstrapCluster(members).Error(); !errors.Is(err, raft.ErrCantBootstrap) { // A leader may have been first.
			check(t, err)
		}
		replicas = append(replicas, replica{r, state})
	}
	return replicas
}

// commit has whoever leads apply an entry, waits until all have it, and returns the leader.
func commit(t *testing.T, replicas []replica, entry []byte) (leader int) {
	applied := func(r replica) bool { return r.Apply(entry, patience).Error() == nil }
	lacks := func(r replica) bool { _, ok := r.ledger.entries.Load(string(entry)); return !ok }
	if !rig.Eventually(patience, func() bool { leader = slices.IndexFunc(replicas, applied); return leader >= 0 }) ||
		!rig.Eventually(patience, func() bool { return !slices.ContainsFunc(replicas, lacks) }) {
		t.Fatalf("an entry of %d bytes was not replicated; the leader is %d", len(entry), leader)
	}
	return leader
}

func TestRaftReplicatesAndFailsOver(t *testing.T) {
	forEachNetwork(t, func(t *testing.T, network string) {
		replicas := startReplicas(t, network, 3)
		commit(t, replicas, []byte("first"))
		leader := commit(t, replicas, testbed.Pattern(3<<20, 1))
		check(t, replicas[leader].Shutdown().Error())
		commit(t, slices.Delete(replicas, leader, leader+1), []byte("under a new leader"))
	})
}
