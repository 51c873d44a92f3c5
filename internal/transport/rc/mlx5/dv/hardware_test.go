//go:build rdma && linux && cgo

package dv

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/verbs"
)

// activePorts returns the ports that WEFT_INTERFACES allows and that are, or are
// not, a ConnectX's. Without any it skips the test, or fails it if
// WEFTTEST_TRANSPORTS names the transport.
func activePorts(t *testing.T, connectX bool, transport string) []verbs.Port {
	var interfaces []string
	if list := os.Getenv("WEFT_INTERFACES"); list != "" {
		interfaces = strings.Split(list, ",")
	}
	ports, err := verbs.Ports()
	if err == nil {
		ports, err = verbs.Choose(ports, interfaces, verbs.AnyGID, 0)
	}
	ports = slices.DeleteFunc(ports, func(p verbs.Port) bool {
		driver, _ := os.Readlink(filepath.Join("/sys/class/infiniband", p.Device, "device/driver"))
		return strings.HasPrefix(filepath.Base(driver), "mlx5") != connectX
	})
	if len(ports) > 0 {
		return ports
	}
	if err == nil {
		err = errors.New("no active RDMA port is of the right kind")
	}
	if slices.Contains(strings.Split(os.Getenv("WEFTTEST_TRANSPORTS"), ","), transport) {
		t.Fatal(err)
	}
	t.Skip(err)
	return nil
}

func openPort(port verbs.Port, sizes rc.Sizes) (rc.Device, error) {
	v, err := verbs.Open(port, verbs.Options{Sizes: sizes, ThreadDomain: true})
	if err != nil {
		return nil, err
	}
	return Open(v.(*verbs.Device))
}

func TestOtherDevicesAreRefused(t *testing.T) {
	for _, port := range activePorts(t, false, "rc") {
		_, err := openPort(port, rc.Defaults().Sizes)
		var refusal *rc.Unusable
		if t.Log(err); !errors.As(err, &refusal) || refusal.Reason != port.Device+" is not an mlx5 (ConnectX) device" {
			t.Errorf("%v was not refused as another kind of device", port)
		}
	}
}

func TestConformanceOnHardware(t *testing.T) {
	port := activePorts(t, true, "mlx5")[0]
	t.Log(port)
	rctest.Conform(t, rc.Defaults(), func(*testing.T) func(rc.Sizes) (rc.Device, error) {
		return func(s rc.Sizes) (rc.Device, error) { return openPort(port, s) }
	})
}
