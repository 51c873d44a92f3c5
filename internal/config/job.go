package config

import "time"

// PeerTimeoutOf returns the setting PeerTimeout, or zero if it is bad, and whether somebody has set it.
func PeerTimeoutOf(configured time.Duration) (timeout time.Duration, chosen bool) {
	s := Settings{PeerTimeout: configured}
	if s.resolvePeerTimeout() != nil {
		return 0, true
	}
	return s.PeerTimeout, configured != 0 || Env(EnvPeerTimeout) != ""
}
