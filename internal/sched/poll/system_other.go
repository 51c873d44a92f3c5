//go:build !linux && !weftsim

package poll

import (
	"errors"
	"runtime"
	"time"
)

// system watches no descriptors: its sources have goroutines that call Wake.
type system struct {
	interrupts chan struct{}
	timer      *time.Timer
}

type event int32

func eventID(ev event) int32 { return int32(ev) }

func (s *system) open() error {
	s.interrupts = make(chan struct{}, 1)
	s.timer = time.NewTimer(time.Hour)
	return nil
}

func (s *system) close()            { s.timer.Stop() }
func (s *system) add(*Handle) error { return errors.ErrUnsupported }
func (s *system) modify(*Handle)    {}
func (s *system) remove(*Handle)    {}
func (s *system) arm(bool)          {}
func (s *system) ready() []event    { return nil }

func (s *system) wait(d time.Duration) bool {
	s.timer.Reset(d)
	select {
	case <-s.interrupts:
		return true
	case <-s.timer.C:
		return false
	}
}

func (s *system) interrupt() {
	select {
	case s.interrupts <- struct{}{}:
	default:
	}
}

// YieldThread lets other work run on this processor.
func YieldThread() { runtime.Gosched() }

// MoveThread does nothing on this system.
func MoveThread() {}
