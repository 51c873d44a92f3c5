// Package tuning holds every number that waiting was tuned with. Each has a row in
// the benchmarks' sweep of constants, which sets it beside the value that turns it off.
package tuning

import "time"

const (
	Tick         = time.Millisecond
	Slice        = 100 * time.Microsecond
	Untimed      = 16
	SharingLasts = 5 * time.Millisecond
	Heavy        = 16 << 10
	ShortStreak  = 2
	LongStreak   = 16
	StandbyTurns = 32
	FairTurns    = 61
	Crowd        = 3
	ReadAhead    = 32
	MinRounds    = 16
	MaxRounds    = 256
	SharedYield  = 3 * time.Microsecond
	ArrivalSpin  = 50 * time.Microsecond
	AnswerSpin   = 150 * time.Microsecond
	HeavySpin    = 300 * time.Microsecond
	HogMemory    = 20 * time.Millisecond
	BusyMemory   = 20 * time.Millisecond
	MaxMisses    = 3
	Seldom       = 16
	MoveOdds     = 16
	LockSpins    = 48
	HotSockets   = 2
	CheckEvery   = 2048
	CoolAfter    = 16384
	UnwatchAfter = 64
	MaxDelay     = 40
	Brief        = 1
	GiveWay      = 1
	YieldsFirst  = 1
	Resuming     = 1
)
