package wireup

import (
	"testing"

	"github.com/weft-hpc/weft/internal/config"
)

// Listing the ports opens every adapter.
func TestHandshakesShareAListOfPorts(t *testing.T) {
	n := newNode(t, config.Settings{})
	defer ReplacePorts(2, nil)()
	n.portNames()
	defer ReplacePorts(3, nil)()
	if names := n.portNames(); len(names) != 2 {
		t.Errorf("the ports were listed again: %v", names)
	}
	n.device.listedAt = n.device.listedAt.Add(-2 * listedFor)
	if names := n.portNames(); len(names) != 3 {
		t.Errorf("an old list was used: %v", names)
	}
}
