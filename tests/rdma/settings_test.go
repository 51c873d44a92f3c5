package rdma

import (
	"os"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestSmallestSettings(t *testing.T) {
	t.Setenv("WEFT_RDMA", "send-queue=4, completions=4, receives=4, fragments=4, inline=0, Window=4, read_bytes=1k")
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		s, _ := testbed.Listen(t, tr).Spawn(host, hostArgs(testbed.Allocated, regionSize, weft.RemoteAll))
		r := s.Open(s.Recv(tagKey))
		for _, size := range []int{1, 5000, 50_000, regionSize} {
			echo(s, size)
			roundTrip(s, r, size, size)
		}
		for _, name := range []string{"rc_no_read_credit", "rc_soft_requests_sent"} {
			if counter(s.W, name) == 0 {
				t.Errorf("%s is zero", name)
			}
		}
		if got := s.W.Info().Settings["WEFT_RDMA"]; !strings.Contains(got, "read-bytes=1024") {
			t.Errorf("Info shows %q", got)
		}
	})
}

// Soft-RoCE's first GID is link-local IPv6, and the one chosen by default is IPv4.
func TestAnotherGID(t *testing.T) {
	if os.Getenv("SOFTROCE_OUT") == "" {
		t.Skip("knows the addresses of scripts/softroce-vm")
	}
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		byDefault := testbed.Listen(t, tr)
		t.Setenv("WEFT_RDMA", "gid=0,traffic-class=106,service-level=3,timeout=16")
		s := testbed.NewSide(t, tr.Config())
		const want = "this side uses RoCE v2 over IPv6 and the peer RoCE v2 over IPv4"
		if _, err := s.W.Dial(s.Ctx, byDefault.L.Addr().String()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		s, _ = testbed.Listen(t, tr).Spawn(host, hostArgs(testbed.Allocated, 8, weft.RemoteAll))
		echo(s, 50_000)
	})
}

func TestBadSettings(t *testing.T) {
	for value, want := range map[string]string{
		"windows=4":        "one of completions, fragments, gid",
		"window":           "is not a size",
		"gid=256":          "from 0 to 255",
		"service-level=16": "from 0 to 15",
		"receives=0":       "from 4 to",
	} {
		t.Setenv("WEFT_RDMA", value)
		if _, err := weft.NewWorker(weft.Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestCountersReachStats(t *testing.T) {
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		const messages = 6400
		a, b := testbed.Pair(t, tr)
		for range messages / 64 {
			for range 64 {
				a.Send(tagData, []byte{1})
			}
			for range 64 {
				b.Recv(tagData)
			}
		}
		posts, signaled := counter(a.W, "rc_posts"), counter(a.W, "rc_signaled_posts")
		t.Logf("%d posts, %d signalled", posts, signaled)
		if posts < messages || signaled < posts/70 || signaled > posts/50 {
			t.Error("want about one signalled post in 64")
		}
		if counter(b.W, "rc_grants_sent")+counter(b.W, "rc_pure_grants_sent") < messages/512 {
			t.Error("want a grant for each window")
		}
	})
}
