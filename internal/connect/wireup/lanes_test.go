package wireup

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/config"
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
	s := laneNode(t, 0, false).serve(t, nil)
	n := laneNode(t, 2, false)
	n.connect(t, s, s.Addr().String())
	var genuine *session
	for _, found := range n.lanes.sessions {
		genuine = found
	}
	attempt := func(node *testNode, name sessionName, key []byte) error {
		other := &session{node: node.Node, name: name, key: key, peer: genuine.peer}
		h, err := other.connect(t.Context(), genuine.paths[0])
		check(t, err)
		defer h.close()
		return other.ask(h, joining{session: name.id, slot: 1, generation: 9})
	}
	wantError(t, attempt(n, genuine.name, []byte("another key")), transport.ErrAuth, "does not come from the endpoint's peer")
	wantError(t, attempt(laneNode(t, 2, false), genuine.name, genuine.key), transport.ErrAuth)
	wantError(t, attempt(n, sessionName{}, genuine.key), errGone, reasonNoSession)
	check(t, attempt(n, genuine.name, genuine.key))
}

func TestPlanPaths(t *testing.T) {
	outlets := func(list string) (r reach) {
		for i, iface := range strings.Fields(list) {
			for text := range strings.SplitSeq(iface, ",") {
				p := netip.MustParsePrefix(text)
				r = append(r, outlet{netip.AddrPortFrom(p.Addr(), 7), p.Bits(), i, fmt.Sprint("eth", i)})
			}
		}
		return r
	}
	for name, c := range map[string]struct {
		local, remote           string
		localNamed, remoteNamed bool
		want                    string // the paths after the first
	}{
		"by network, whatever the order": {"10.0.0.1/24 10.0.1.1/24 10.0.2.1/24", "10.0.2.2/24 10.0.1.2/24 10.0.0.2/24", true, true, "eth1>10.0.1.2 eth2>10.0.2.2"},
		"one network":                    {"10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24 10.0.0.4/24", true, true, "eth1>10.0.0.4"},
		"routed":                         {"10.0.0.1/32 10.1.0.1/24", "10.0.0.2/32 10.2.0.2/24", true, true, "eth1>10.2.0.2"},
		"one for each interface":         {"10.0.0.1/24,fd00::1/64 fd01::1/64", "10.0.0.2/24,fd00::2/64 fd01::2/64", true, true, "eth1>fd01::2"},
		"only the dialler names":         {"10.0.0.1/24 10.1.0.1/24", "172.17.0.1/16 10.0.0.2/24", true, false, "eth1>10.0.0.2"},
		"only the listener names":        {"10.0.0.1/24", "10.0.0.2/24 10.2.0.2/24", false, true, ">10.2.0.2"},
		"nobody names":                   {"10.0.0.1/24 10.0.1.1/24", "10.0.0.2/24 10.0.1.2/24", false, false, ""},
	} {
		first := Peer{Local: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1)}, Remote: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 2), Port: 7}}
		var got []string
		for _, p := range planPaths(outlets(c.local), outlets(c.remote), first, c.localNamed, c.remoteNamed)[1:] {
			got = append(got, p.device+">"+p.remote.Addr().String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func FuzzLaneMessages(f *testing.F) {
	f.Add(reach{{at: netip.MustParseAddrPort("10.0.0.1:7"), bits: 24}}.encode())
	f.Add(append(make([]byte, 32), joining{slot: 1, detail: []byte{1}}.encode()...))
	f.Fuzz(func(t *testing.T, b []byte) {
		if w, err := parseWish(b); err == nil && (w.meet(wish{}).lanes() < 1 || w.meet(wish{}).lanes() > maxLanes) {
			t.Errorf("%+v asks for %d lanes", w, w.lanes())
		}
		if j, proof, err := parseJoining(b); err == nil && string(proof)+string(j.encode()) != string(b) {
			t.Errorf("%+v is not what was parsed", j)
		}
		if r, err := parseReach(b); err == nil {
			first := Peer{Local: &net.TCPAddr{}, Remote: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 2)}}
			if paths := planPaths(r, r, first, true, true); len(paths) > 2*len(r)+1 {
				t.Errorf("%d paths between %d addresses", len(paths), len(r))
			}
		}
	})
}
