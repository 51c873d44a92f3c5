package config

import (
	"log/slog"
	"time"
)

// These resolve a single setting, for packages that make a worker of their own. Each
// takes the field of its Config, and ignores a bad variable, which the worker refuses.

// SpinOf returns the setting Spin.
func SpinOf(configured time.Duration) time.Duration {
	s := Settings{Spin: configured}
	_ = s.resolveSpin()
	return s.Spin
}

// LoggerOf returns the setting Logger, or nil if the variable is bad.
func LoggerOf(configured *slog.Logger) *slog.Logger {
	s := Settings{Logger: configured}
	_ = s.resolveLogger()
	return s.Logger
}

// ShardsOf returns the setting Shards, or usual if nobody has set it.
func ShardsOf(configured, usual int) int {
	if configured == 0 && Env(EnvShards) == "" {
		return usual
	}
	return configured
}
