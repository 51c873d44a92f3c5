package rawfd

import (
	"runtime"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/poll"
)

// spinner lets one goroutine of the process spin at a time, and remembers whether yielding is safe.
var spinner = struct {
	sync.Mutex
	policy idle.Policy
	epoch  time.Time
}{policy: idle.New(0), epoch: time.Now()}

// spin reports whether try succeeded within the time that an answer is worth polling for.
func spin(try func() bool) bool {
	// The peer may be in this process, and then needs a processor too.
	if runtime.GOMAXPROCS(0) == 1 || !spinner.TryLock() {
		return false
	}
	defer spinner.Unlock()
	for began := time.Since(spinner.epoch); ; {
		start := time.Since(spinner.epoch)
		plan := spinner.policy.Plan(start, idle.Situation{Kind: idle.Answer})
		// The peer may need this very processor, so a spin that cannot yield is of no use.
		if start-began > plan.SpinFor || !plan.YieldThread {
			return false
		}
		poll.YieldThread()
		end := time.Since(spinner.epoch)
		spinner.policy.Learn(plan, end-start, end) // A handshake is too short to gain by a move.
		if try() {
			return true
		}
	}
}
