package tune

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/engine"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/transport"
)

// noProfile cannot exist. It keeps the old profile out of the new one.
var noProfile = filepath.Join(os.DevNull, "none")

// Transports lists those that can be tuned. RDMA is not among them, since two
// processes of one host say little about a wire.
func Transports() []string { return []string{"shm", "tcp"} }

// A contest is one kind of work, for which the protocols compete at each size.
type contest struct {
	transport string
	test      perf.Test
	key       choose.Key
	alike     []choose.Key // that the transport does not tell from key, which is one of them
	races     []*race
}

func (c *contest) String() string {
	return fmt.Sprintf("%s %s, %v memory", c.transport, c.test, c.key.Local())
}

// A race is a contest at one size.
type race struct {
	size   int
	rivals []string    // the first is what the built-in costs choose
	heats  [][]float64 // nanoseconds, by rival
}

// plan lays out the contests of the named transports, or of all that are usable.
func plan(names []string, sizes []int) ([]*contest, error) {
	w, err := engine.NewWorker(config.Settings{Transports: names, Profile: noProfile}, engine.Hooks{})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	var contests []*contest
	for _, t := range w.Transports() {
		switch named := slices.Contains(names, t.Name); {
		case named && !t.Usable:
			return nil, fmt.Errorf("%s is unusable: %s; %s", t.Name, t.Reason, t.Fix)
		case t.Usable && slices.Contains(Transports(), t.Name):
			contests = append(contests, contestsOn(t.Caps, sizes)...)
		}
	}
	if contests == nil {
		return nil, errors.New("neither shm nor tcp is usable; \"weft info\" says why")
	}
	return contests, nil
}

func contestsOn(caps transport.Caps, sizes []int) (contests []*contest) {
	if caps.MaxShort < sizes[len(sizes)-1] { // another limit at which a curve must have a point
		sizes = slices.Compact(slices.Sorted(slices.Values(append([]int{max(caps.MaxShort, 1)}, sizes...))))
	}
	memories := [][]choose.Memory{{choose.Heap, choose.Registered, choose.Shared}}
	if caps.PeerMap {
		memories = [][]choose.Memory{{choose.Heap, choose.Registered}, {choose.Shared}}
	}
	for _, work := range []struct {
		test      perf.Test
		operation choose.Operation
		flags     choose.Flags
	}{
		{perf.Latency, choose.Send, 0},
		{perf.Bandwidth, choose.Send, choose.More},
		{perf.PutBandwidth, choose.Put, choose.More},
	} {
		for _, kinds := range memories {
			c := &contest{transport: caps.Name, test: work.test}
			for _, kind := range kinds {
				c.alike = append(c.alike, choose.NewKey(work.operation, work.flags, layout.Contiguous, 1, kind, choose.Heap, false))
			}
			c.key = c.alike[0]
			contested := false
			for _, size := range sizes {
				r := &race{size: size, rivals: choose.Rivals(caps, c.key, size)}
				c.races, contested = append(c.races, r), contested || len(r.rivals) > 1
			}
			if contested {
				contests = append(contests, c)
			}
		}
	}
	return contests
}
