package idle

import "time"

// Tick is tuning.Tick.
const Tick = time.Millisecond
