//go:build race

package rig

// Race reports whether the race detector is built in.
const Race = true
