package weft

import (
	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// A Lane is one path of an endpoint. Its figures run on when a new connection
// takes the place of one that failed.
type Lane struct {
	Transport string `json:"transport"`
	Local     string `json:"local,omitempty"` // an address, or an RDMA port
	Remote    string `json:"remote,omitempty"`
	Up        bool   `json:"up"`

	// Sent and Received count bytes. With several lanes or [Config.Reconnect] they
	// include headers and what was sent again, and count an RDMA transfer only on
	// the side that started it. Otherwise they count the data of messages, of the
	// stream, and of this side's puts and gets.
	Sent     uint64 `json:"sent,omitempty"`
	Received uint64 `json:"received,omitempty"`
}

// Lanes describes each path that has worked for the endpoint, always in the same
// order. An endpoint with RDMA lanes that may fall back to tcp lists that lane
// too. The result is empty once the endpoint's connections are gone.
func (e *Endpoint) Lanes() (lanes []Lane) {
	p, single := e.e.Peer(), false
	e.e.WithLink(func(link transport.Link) {
		if b, ok := link.(*bond.Bond); ok {
			lanes = publicLanes(b.Lanes())
		} else if single = link != nil; single {
			lanes = []Lane{{Transport: p.Transport, Local: p.Local.String(), Remote: p.Remote.String(), Up: true}}
			if rdma := link.RDMA(); rdma != nil {
				lanes[0].Local = rdma.Fabric().Port().Name
			}
		}
	})
	if single {
		counters := e.Stats().Counters
		bytes := func(name string) uint64 { return counters[count.Labelled(name, "transport", p.Transport)] }
		lanes[0].Sent = bytes("sent_bytes") + bytes("stream_sent_bytes") + bytes("put_bytes")
		lanes[0].Received = bytes("received_bytes") + bytes("stream_received_bytes") + bytes("get_bytes")
	}
	return lanes
}

func publicLanes(all []bond.LaneInfo) (lanes []Lane) {
	for _, l := range all {
		lanes = append(lanes, Lane(l))
	}
	return lanes
}
