package config

import "time"

// SpinOf returns the setting Spin of a worker that was made with this value in its Config.
func SpinOf(configured time.Duration) time.Duration {
	s := Settings{Spin: configured}
	_ = s.resolveSpin() // The worker would have refused a bad variable.
	return s.Spin
}
