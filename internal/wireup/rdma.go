package wireup

import (
	"errors"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

var errNoRDMA = errors.New("built without RDMA")

func openFabric(string, config.Settings, *poll.Set) (transport.Fabric, error) { return nil, errNoRDMA }

func fabricStatus(name string, _ config.Settings) Status {
	return Status{Name: name, Reason: errNoRDMA.Error(), Experimental: name == nameMLX5}
}
