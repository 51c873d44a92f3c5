// Package throttle logs events whose number others control, at a bounded rate.
package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Each kind of event may fill burst lines at once, and then one every interval.
const (
	burst    = 3
	interval = 20 * time.Second
)

// A Log is safe for concurrent use, and its zero value is ready.
type Log struct {
	mu    sync.Mutex
	kinds map[kind]*budget
}

type kind struct {
	level slog.Level
	name  string
}

type budget struct {
	whole      time.Time // when the whole burst is available again
	suppressed int
}

// Print writes a line at the given level, or at the debug level if there have
// been too many of this kind. The next line that passes says how many those were.
// Kinds must be few. The arguments are those of [slog.Logger.Log], hence any.
func (l *Log) Print(log *slog.Logger, level slog.Level, name, msg string, args ...any) {
	switch suppressed, ok := l.spend(kind{level, name}); {
	case !ok:
		level = slog.LevelDebug
	case suppressed > 0:
		args = append(args, "suppressed", suppressed)
	}
	log.Log(context.Background(), level, msg, args...)
}

func (l *Log) spend(k kind) (suppressed int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kinds == nil {
		l.kinds = make(map[kind]*budget)
	}
	b, now := l.kinds[k], time.Now()
	if b == nil {
		b = new(budget)
		l.kinds[k] = b
	}
	if b.whole.Before(now) {
		b.whole = now
	}
	if b.whole.Sub(now) > (burst-1)*interval {
		b.suppressed++
		return 0, false
	}
	b.whole = b.whole.Add(interval)
	suppressed, b.suppressed = b.suppressed, 0
	return suppressed, true
}
