package config

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// EnvMasterPort is read by package pmi.
const EnvMasterPort = "WEFT_MASTER_PORT"

var variables = []string{
	EnvTransports, EnvInterfaces, EnvSecret, EnvSecretFile, EnvPeerTimeout,
	EnvMaxBuffered, EnvLog, EnvProtocol, EnvProfile, EnvRDMA,
	EnvAcceptSecretFiles, EnvShards, EnvSpin, EnvSocketDir, EnvLanes, EnvReconnect, EnvEncrypt, EnvDeviceAtomics, EnvMasterPort,
}

var warnOnce sync.Once

// warnUnknown names each variable that looks like ours and is not. It never
// shows a value, which could be a secret under a misspelt name.
func warnUnknown(log *slog.Logger, environ []string) {
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if upper := strings.ToUpper(name); strings.HasPrefix(upper, "WEFT_") && !slices.Contains(variables, name) {
			log.Warn("unknown variable is ignored", "name", name, "nearest", nearest(upper))
		}
	}
}

// nearest returns the variable that name most likely means.
func nearest(name string) string {
	// Dividing by the length lets WEFT_TIMEOUT find WEFT_PEER_TIMEOUT, not a short name.
	score := func(v string) int { return 1000 * distance(name, v) / max(len(name), len(v)) }
	return slices.MinFunc(variables, func(a, b string) int { return score(a) - score(b) })
}

// distance counts the insertions, deletions and substitutions from a to b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
