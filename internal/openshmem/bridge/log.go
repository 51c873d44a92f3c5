//go:build cgo && linux

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/config"
)

// A PE exits without closing its worker, whose memory holds the program's variables.
// The others would warn of a lost peer, so they are hushed once PEs are free to go.
var hushed atomic.Bool

//export bridge_hush
func bridge_hush(on C.bool) { hushed.Store(bool(on)) }

// newLogger returns the logger that the environment asks for, less its warnings while hushed.
func newLogger() *slog.Logger {
	s, err := config.Resolve(config.Settings{})
	if err != nil {
		return nil // Init finds the same mistake, and tells the other PEs.
	}
	return slog.New(hushable{s.Logger.Handler()})
}

type hushable struct{ slog.Handler }

func (h hushable) Enabled(ctx context.Context, level slog.Level) bool {
	return (level != slog.LevelWarn || !hushed.Load()) && h.Handler.Enabled(ctx, level)
}

func (h hushable) WithAttrs(attrs []slog.Attr) slog.Handler {
	return hushable{h.Handler.WithAttrs(attrs)}
}
