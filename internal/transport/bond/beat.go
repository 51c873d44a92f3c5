package bond

// A bond beats only while it has a reason to. Once everything has arrived and each
// lane has been heard, it rests: it has no timer, and sends only the engine's keepalives.

import (
	"fmt"
	"time"
)

// tickPeriod is about the time between two calls of Tick, which is a resting bond's only clock.
const tickPeriod = time.Second

type timing struct {
	timer   Timer
	beatAt  time.Duration // zero while the bond rests
	checkAt time.Duration // zero unless the lanes are to be compared
	arrived bool          // more than a keepalive has come since the last beat
}

func (b *Bond) resting() bool { return b.beatAt == 0 }

// nextBeat makes the bonds of a process beat together, so that it wakes once for all.
func (b *Bond) nextBeat(now time.Duration) time.Duration {
	beat := b.opt.Beat
	return now + beat/2 + beat - (now+beat/2)%beat
}

func (b *Bond) setTimer(now time.Duration) {
	at := b.beatAt
	if at == 0 || b.checkAt != 0 && b.checkAt < at {
		at = b.checkAt
	}
	if at != 0 {
		b.timer.Reset(at - now)
	}
}

// wake ends a rest.
func (b *Bond) wake() {
	if b.resting() && b.err == nil {
		now := b.now()
		b.health.woke()
		b.beatAt = b.nextBeat(now)
		b.setTimer(now)
	}
}

// waiting reports whether anything that was sent, other than a keepalive, has yet to arrive.
func (b *Bond) waiting() bool {
	return b.outbox.acked < b.awaited || b.device != nil && b.device.ops.Len() > 0
}

// runTimers does what has become due.
func (b *Bond) runTimers() {
	now := b.now()
	if b.checkAt != 0 && now >= b.checkAt {
		b.check(now)
	}
	if !b.resting() && now >= b.beatAt {
		b.beat(now)
	}
	b.setTimer(now)
}

func (b *Bond) beat(now time.Duration) {
	if b.device != nil {
		b.abandonSlowPorts(now)
	}
	idle := b.opt.Rest > 0 && !b.arrived && !b.waiting() && !b.peerClosed && len(b.carriers) > 0 && b.health.settled()
	b.arrived = false
	b.health.tick()
	if idle {
		b.beatAt = 0
		return
	}
	b.beatAt = b.nextBeat(now)
	for i := range b.slots {
		l := b.slots[i].lane
		switch {
		case l == nil:
		case b.health.silent(i):
			b.abandon(l, fmt.Errorf("silent for %v", silentBeats*b.opt.Beat))
		default:
			l.owe(0)
			l.ask(now)
		}
	}
	if len(b.swift) > 1 && b.waiting() {
		b.checkSoon(now, checkEvery)
	}
	if len(b.swift) > 1 {
		b.reviewFavourite()
	}
}

// doze is what a resting bond does at each Tick.
func (b *Bond) doze() {
	if b.health.doze(tickPeriod) >= b.opt.Rest {
		b.wake()
	}
	if !b.health.allUp() {
		b.handle.Heat() // for a review
	}
}
