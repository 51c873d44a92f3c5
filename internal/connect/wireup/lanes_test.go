package wireup

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

func laneNode(t testing.TB, lanes int, reconnect bool) *testNode {
	return newNode(t, config.Settings{Transports: []string{nameTCP}, Lanes: lanes, Reconnect: reconnect})
}

func TestLanesAgreed(t *testing.T) {
	for name, c := range map[string]struct {
		dialler, listener wish
		want              int // zero for a plain link
	}{
		"by default":            {},
		"the dialler asks":      {dialler: wish{most: 3}, want: 3},
		"the listener asks":     {listener: wish{most: 2}, want: 2},
		"the lower limit holds": {dialler: wish{most: 4}, listener: wish{most: 2}, want: 2},
		"one lane":              {dialler: wish{most: 4}, listener: wish{most: 1}},
		"both reconnect":        {dialler: wish{reconnect: true}, listener: wish{reconnect: true}, want: 1},
		"one side reconnects":   {dialler: wish{reconnect: true}},
	} {
		t.Run(name, func(t *testing.T) {
			host := laneNode(t, c.listener.most, c.listener.reconnect)
			s := host.serve(t, nil)
			a, b := laneNode(t, c.dialler.most, c.dialler.reconnect).connect(t, s, s.Addr().String())
			exchange(t, a, b)
			for _, e := range []end{a, b} {
				got := 0
				if bonded, ok := e.link.(*bond.Bond); ok {
					got = len(bonded.Lanes())
				}
				if got != c.want || s.admits.Load() != 1 {
					t.Errorf("%d lanes after %d calls of admit, want %d", got, s.admits.Load(), c.want)
				}
			}
		})
	}
}

// Being authenticated, and knowing an endpoint's name, does not make a lane of it.
func TestLaneNeedsTheEndpointsKey(t *testing.T) {
	host := laneNode(t, 0, false)
	s := host.serve(t, nil)
	n := laneNode(t, 2, false)
	n.connect(t, s, s.Addr().String())
	var genuine *session
	for _, found := range host.lanes.accepted {
		genuine = found
	}
	attempt := func(node *testNode, id [16]byte, key []byte) error {
		other := &session{node: node.Node, dialler: true, key: key, peer: host.ID()}
		h, err := other.connect(t.Context(), paths.Route{Remote: paths.AddrOf(s.Addr())})
		check(t, err)
		defer h.close()
		return other.ask(h, joining{session: id, slot: 1, generation: 9})
	}
	wantError(t, attempt(n, genuine.id, []byte("another key")), transport.ErrAuth, "does not come from the endpoint's peer")
	wantError(t, attempt(laneNode(t, 2, false), genuine.id, genuine.key), transport.ErrAuth)
	wantError(t, attempt(n, [16]byte{}, genuine.key), bond.ErrGone, reasonNoSession)
	check(t, attempt(n, genuine.id, genuine.key))

	// Nor does its witness let in anybody who lacks the key.
	at := netip.AddrPortFrom(paths.AddrOf(s.Addr()).Addr(), genuine.openWitness(paths.AddrOf(s.Addr()).Addr()))
	stranger := &session{node: n.Node, dialler: true, key: []byte("another key"), peer: host.ID()}
	_, err := stranger.connect(t.Context(), paths.Route{Remote: at, Witness: true})
	wantError(t, err, bond.ErrGone)
	stranger.key = genuine.key
	h, err := stranger.connect(t.Context(), paths.Route{Remote: at, Witness: true})
	check(t, err)
	defer h.close()
	check(t, stranger.ask(h, joining{session: genuine.id, slot: 1, generation: 10}))
	if s.admits.Load() != 1 {
		t.Errorf("admit was called %d times", s.admits.Load())
	}
}

func TestLaneFollowsAName(t *testing.T) {
	host, n := laneNode(t, 0, true), laneNode(t, 0, true)
	at := paths.AddrOf(host.serve(t, nil).Addr())
	old := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), at.Port()) // A proxy was there.
	n.lookup = func(context.Context, string) ([]net.IPAddr, error) {
		return []net.IPAddr{{IP: at.Addr().AsSlice()}}, nil
	}
	s := &session{
		node: n.Node, dialler: true, peer: host.ID(), name: "service.test", listed: listing{dialled: old},
		plan: paths.NewPlan(old, old, nil, nil, false, false), roles: make([]bond.Role, 1), attempts: make([]attempts, 1),
	}
	h, err := s.connectFor(t.Context(), 0)
	check(t, err)
	h.close()
}

func FuzzLaneMessages(f *testing.F) {
	f.Add(paths.Reach{{At: netip.MustParseAddrPort("10.0.0.1:7"), Bits: 24, Iface: 1}}.Append(listing{}.encode()))
	f.Add(append(make([]byte, 32), joining{slot: 1, detail: []byte{1}}.encode()...))
	f.Fuzz(func(t *testing.T, b []byte) {
		if w, err := parseWish(b); err == nil && (w.meet(wish{}).lanes() < 1 || w.meet(wish{}).lanes() > maxLanes) {
			t.Errorf("%+v asks for %d lanes", w, w.lanes())
		}
		if j, proof, err := parseJoining(b); err == nil && string(proof)+string(j.encode()) != string(b) {
			t.Errorf("%+v is not what was parsed", j)
		}
		to := netip.MustParseAddrPort("10.0.0.2:7")
		if _, r, err := parseListing(b, to, to); err == nil {
			plan := paths.NewPlan(to, to, r, r, true, true)
			if plan.Len() > 2*len(r)+1 {
				t.Errorf("%d paths between %d addresses", plan.Len(), len(r))
			}
			plan.UseLinkLocal(len(b)%2 == 0)
			for path := range plan.Len() {
				if route, err := plan.Route(path); err == nil && !route.Remote.IsValid() {
					t.Errorf("path %d leads nowhere", path)
				}
			}
		}
	})
}
