package rdma

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func shell(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// takeDown starts no program, which would take longer than a transfer does.
func takeDown(t *testing.T, device string) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	testbed.Check(t, err)
	defer unix.Close(fd)
	request, err := unix.NewIfreq(device)
	testbed.Check(t, err)
	testbed.Check(t, unix.IoctlIfreq(fd, unix.SIOCGIFFLAGS, request))
	request.SetUint16(request.Uint16() &^ unix.IFF_UP)
	testbed.Check(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}

func TestTwoDevicesStripeAndOneGoesDown(t *testing.T) {
	if os.Getenv("SOFTROCE_OUT") == "" || testbed.Selected(testbed.RC) == nil {
		t.Skip("adds and removes devices, so it runs only in the guest of scripts/softroce-vm")
	}
	for i := range 2 {
		shell(t, fmt.Sprintf(`ip link add rail%d mtu 9000 up type dummy
			ip address add 198.51.100.%d/25 dev rail%[1]d
			rdma link add lane%[1]d type rxe netdev rail%[1]d`, i, 1+128*i))
		t.Cleanup(func() { shell(t, fmt.Sprintf("rdma link delete lane%d; ip link delete rail%[1]d", i)) })
	}
	const size, blocks = 1 << 20, 8
	cfg, o := testbed.RC.Config(), hostArgs(testbed.Registered, blocks*size, weft.RemoteAll)
	cfg.Interfaces, o.Env = []string{"lane0", "lane1"}, []string{"WEFT_INTERFACES=lane0,lane1"}
	s, _ := testbed.ListenWith(t, testbed.RC, cfg).Spawn(host, o)
	remote := s.Open(s.Recv(tagKey))
	if lanes := s.E.Lanes(); len(lanes) != 2 || lanes[0].Local != "lane0:1" || lanes[1].Local != "lane1:1" {
		t.Fatalf("the lanes are %+v", lanes)
	}
	eventually := func(what string, ok func() bool) {
		t.Helper()
		if !rig.Eventually(testbed.Patience, ok) {
			t.Fatalf("it never happened that %s: %+v", what, s.E.Lanes())
		}
	}
	seed := 0
	bothCarry := func() bool {
		before := s.E.Lanes()
		seed++
		roundTrip(s, remote, size, seed)
		after := s.E.Lanes()
		moved := func(i int) uint64 { return after[i].Sent + after[i].Received - before[i].Sent - before[i].Received }
		return min(moved(0), moved(1)) >= size/4
	}
	eventually("both devices carried data", bothCarry)

	want, got := testbed.Pattern(blocks*size, 0), testbed.Poisoned(blocks*size)
	var puts [blocks]weft.Request
	for i := range puts {
		puts[i] = remote.StartPut(i*size, weft.Bytes(want[i*size:][:size]))
	}
	s.Wait(puts[0])
	takeDown(t, "rail0") // whose lane also carries the ordered frames
	echo(s, size)
	testbed.Check(t, weft.WaitAll(s.Ctx, puts[1:]...))
	s.Flush()
	testbed.Check(t, remote.Get(s.Ctx, 0, got))
	testbed.CheckPattern(t, got, 0)
	eventually("the lane was given up", func() bool { return !s.E.Lanes()[0].Up })
	t.Logf("%d bytes were sent again; the lanes are %+v", counter(s.W, "lane_resent_bytes"), s.E.Lanes())
	if counter(s.W, "lane_failures") == 0 {
		t.Error("no failure was counted")
	}

	shell(t, "ip link set rail0 up")
	eventually("the device came back", func() bool { return s.E.Lanes()[0].Up })
	eventually("both devices carried data again", bothCarry)
}
