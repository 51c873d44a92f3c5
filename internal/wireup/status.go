package wireup

import (
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/shm"
)

const (
	nameSHM  = "shm"
	nameTCP  = "tcp"
	nameRC   = "rc"
	nameMLX5 = "mlx5"
)

// Status says whether a worker can use a transport.
type Status struct {
	Name         string
	Usable       bool
	Reason, Fix  string // why not, and what to do about it
	Experimental bool
	Devices      []string
	Caps         transport.Caps // as a typical link would have them
}

// Transports describes every transport, under the node's settings.
func (n *Node) Transports() []Status {
	var all []Status
	for _, name := range []string{nameSHM, nameTCP, nameRC, nameMLX5} {
		st := n.status(name)
		if name == nameTCP {
			st.Devices = n.networks.names()
		}
		if err := n.excluded(name); err != nil && st.Usable {
			st.Usable, st.Reason, st.Fix = false, err.Error(), "add "+name+" to "+config.EnvTransports
		}
		all = append(all, st)
	}
	return all
}

// status says whether this host and build can run a transport.
func (n *Node) status(name string) Status {
	switch name {
	case nameTCP:
		return Status{Name: name, Usable: true}
	case nameSHM:
		if err := shm.Probe(); err != nil {
			return Status{Name: name, Reason: err.Error(), Fix: shmFix}
		}
		return Status{Name: name, Usable: true}
	}
	return n.fabricStatus(name)
}
