package throttle

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRateIsBoundedForEachKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		var l Log
		log := slog.New(slog.NewTextHandler(&out, nil))
		for range 100 {
			l.Print(log, slog.LevelWarn, "a", "flood")
		}
		l.Print(log, slog.LevelWarn, "b", "rare")
		time.Sleep(interval)
		for range 100 {
			l.Print(log, slog.LevelWarn, "a", "flood")
		}
		got := out.String()
		if strings.Count(got, "flood") != burst+1 || !strings.Contains(got, "rare") || !strings.HasSuffix(got, "suppressed=97\n") {
			t.Fatalf("logged:\n%s", got)
		}
	})
}
