package wireup

import (
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/shm"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

const (
	nameSHM  = "shm"
	nameTCP  = "tcp"
	nameRC   = "rc"
	nameMLX5 = "mlx5"

	// nameSHMDir is the name on the wire of shm that is reached through SocketDir.
	nameSHMDir = "shm-dir"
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
		if name == nameSHM && st.Usable {
			st = trySHM()
		}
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

// trySHM learns what a link can do by making one within this process.
func trySHM() Status {
	a, b, err := shm.Pair()
	if err != nil {
		return Status{Name: nameSHM, Reason: err.Error(), Fix: shmFix}
	}
	defer a.Close()
	defer b.Close()
	return Status{Name: nameSHM, Usable: true, Caps: a.Caps()}
}

// status says whether this host and build can run a transport.
func (n *Node) status(name string) Status {
	switch name {
	case nameTCP:
		return Status{Name: name, Usable: true, Caps: tcp.Caps()}
	case nameSHM:
		if err := shm.Probe(); err != nil {
			return Status{Name: name, Reason: err.Error(), Fix: shmFix}
		}
		return Status{Name: name, Usable: true}
	}
	return n.fabricStatus(name)
}
