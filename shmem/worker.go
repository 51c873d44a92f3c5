package shmem

import (
	"context"
	"log/slog"
	"strings"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// newWorker makes a PE's worker. Unless the user asks for more it has one shard, since a
// job has a PE for each core, and a PE that waits should find all its endpoints in one poll.
func newWorker(cfg weft.Config) (*weft.Worker, error) {
	cfg.Shards = config.ShardsOf(cfg.Shards, 1)
	if log := config.LoggerOf(cfg.Logger); log != nil {
		cfg.Logger = slog.New(jobLog{log.Handler()})
	}
	return weft.NewWorker(cfg)
}

// A jobLog lowers to the info level those warnings of a worker that would mislead in a job.
type jobLog struct{ slog.Handler }

func (h jobLog) Handle(ctx context.Context, r slog.Record) error {
	if r.Level == slog.LevelWarn && routine(r) {
		if r.Level = slog.LevelInfo; !h.Enabled(ctx, r.Level) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h jobLog) WithAttrs(attrs []slog.Attr) slog.Handler { return jobLog{h.Handler.WithAttrs(attrs)} }

func (h jobLog) WithGroup(name string) slog.Handler { return jobLog{h.Handler.WithGroup(name)} }

func routine(r slog.Record) (is bool) {
	switch r.Message {
	case "peer lost":
		// The job's error names the rank that died. This would also name all that left because of it.
		return true
	case "using a slower transport":
		// To a job each network namespace is a host, as when pods share a node.
		for attr := range r.Attrs {
			is = is || attr.Key == "reason" && strings.Contains(attr.Value.String(), "different network namespaces")
		}
	}
	return is
}
