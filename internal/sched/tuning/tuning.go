// Package tuning holds the numbers that waiting was tuned with. Each has a row in the
// benchmarks' sweep of constants, which sets it beside a value that turns it off.
package tuning

import "time"

// These say how long a waiter spins, and what it does meanwhile.
const (
	// ArrivalSpin is about the time that sleeping and waking take. Spinning pays if work comes within it.
	ArrivalSpin = 50 * time.Microsecond
	// AnswerSpin takes its place for an answer, which is sure to come and may have to wake the peer first.
	AnswerSpin = 150 * time.Microsecond
	// MaxMisses is how many of its last eight waits may be too long before a waiter stops spinning.
	MaxMisses = 3
	// Seldom says that whatever is tried only now and then has its turn once in so many times.
	Seldom = 16
	// MinRounds is how many idle polls of memory a waiter makes between yields while yielding
	// lets something else run. A poll with a system call counts as that many.
	MinRounds = 16
	// MaxRounds is how many it makes while yielding is of no use.
	MaxRounds = 256
	// SharedYield is the least time of a yield that has let something else run.
	SharedYield = 3 * time.Microsecond
	// Memory is how long a sign of load counts: a hog, traffic on a shard, or an event loop's visit.
	Memory = 20 * time.Millisecond
	// MaxDelay is the most pauses for which a waiter holds back its first look at shared memory.
	MaxDelay = 40
)

// These say who polls.
const (
	// Tick is how late something may be noticed that wakes nobody.
	Tick = time.Millisecond
	// Streak is how often a poller arms the links when it leaves, which costs system calls on
	// both sides. One that has been back more often will be again, and the tick is enough.
	Streak = 8
	// StandbyTurns is how often a sleeper is woken to poll for others. Then it just sleeps,
	// so that an idle one does not tax a busy one for ever.
	StandbyTurns = 32
	// Crowd is how many goroutines that were woken together leave the polling to the last of them.
	Crowd = 3
	// ReadAhead is how many messages without a receive a poller reads before it asks whether anybody takes them.
	ReadAhead = 32
)

// These say which links are polled.
const (
	// HotSockets is the most sockets that are read in turn. Beyond that, one call asks about them all.
	HotSockets = 2
	// UnwatchAfter is how much work a hot socket has before it leaves epoll, since watching slows each packet.
	UnwatchAfter = 64
	// CheckEvery is the most polls of memory between two looks at the cold links.
	CheckEvery = 2048
	// CoolAfter is how many polls go by before a link without work goes cold, if others are hot too.
	CoolAfter = 1 << 14
)

// These say how long work takes turns with other work.
const (
	// Slice is how long a poller works before it looks at cold links and timers, and lets other goroutines run.
	Slice = 100 * time.Microsecond
	// SharingLasts is how long steps stay short after a small operation has had to wait.
	SharingLasts = 5 * time.Millisecond
	// Heavy is the least work that is always timed, and that is worth a longer spin.
	Heavy = 16 << 10
	// Untimed is the most cheap work between two readings of the clock, which costs as much as a small message.
	Untimed = 16
)
