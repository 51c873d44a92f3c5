package rdma

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const nobody = 65534

func limitLockedMemory(t testbed.T, bytes uint64) {
	testbed.Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
}

// stranded has no use of RDMA. It says why, and falls back to tcp.
var stranded = testbed.NewBareRole("stranded", func(p *testbed.Peer) {
	switch p.Args[0] {
	case "limit":
		limitLockedMemory(p.T, 64<<10)
	case "hide":
		testbed.Check(p.T, unix.Mount("tmpfs", "/dev/infiniband", "tmpfs", 0, ""))
	}
	var err error
	p.W, err = weft.NewWorker(weft.Config{Transports: []string{"rc", "tcp"}})
	testbed.Check(p.T, err)
	defer p.W.Close()
	all := p.W.Info().Transports
	info := all[slices.IndexFunc(all, func(t weft.TransportInfo) bool { return t.Name == "rc" })]
	_, err = weft.NewWorker(weft.Config{Transports: []string{"rc"}})
	p.Say(info.Usable)
	p.Say(info.Reason)
	p.Say(info.Fix)
	p.Say(err)
	p.Dial()
	p.Send(tagData, p.Recv(tagData))
})

func checkFallback(t *testing.T, o rig.Options, reason, fix string) {
	if o.Args == nil {
		o.Args = []string{""}
	}
	server := testbed.ListenWith(t, testbed.TCP, weft.Config{Transports: []string{"rc", "tcp"}})
	s, child := server.Spawn(stranded, o)
	child.Expect("false")
	gotReason, gotFix, demanded := child.Hear(), child.Hear(), child.Hear()
	t.Log(demanded)
	if !strings.Contains(gotReason, reason) || !strings.Contains(gotFix, fix) {
		t.Errorf("Info gives the reason %q and the fix %q; want %q and %q in them", gotReason, gotFix, reason, fix)
	}
	if !strings.Contains(demanded, gotReason) || !strings.Contains(demanded, gotFix) {
		t.Errorf("demanding rc gives %q", demanded)
	}
	echo(s, 100)
	child.Wait()
}

func TestWithoutTheTag(t *testing.T) {
	if tagged {
		t.Skip("built with RDMA")
	}
	checkFallback(t, rig.Options{}, "built without RDMA", "-tags rdma")
}

func TestWithoutTheLibrary(t *testing.T) {
	if !tagged {
		t.Skip("built without RDMA")
	}
	binary, err := elf.Open("/proc/self/exe")
	testbed.Check(t, err)
	defer binary.Close()
	if needed, err := binary.ImportedLibraries(); err != nil || strings.Contains(strings.Join(needed, " "), "verbs") {
		t.Errorf("the program needs %v to start (%v)", needed, err)
	}
	dir := t.TempDir()
	testbed.Check(t, os.WriteFile(filepath.Join(dir, "libibverbs.so.1"), nil, 0o600))
	checkFallback(t, rig.Options{Env: []string{"LD_LIBRARY_PATH=" + dir}}, "cannot load libibverbs", "install rdma-core")
}

func TestWithoutADevice(t *testing.T) {
	if devices, _ := os.ReadDir("/sys/class/infiniband"); !tagged || len(devices) > 0 {
		t.Skip("needs a build with RDMA, on a host without")
	}
	checkFallback(t, rig.Options{}, "no RDMA device", "driver")
}

func TestContainerWithoutTheDevice(t *testing.T) {
	onRealDevice(t, func(t *testing.T, _ testbed.Transport) {
		checkFallback(t, rig.Options{Args: []string{"hide"}, Container: true}, "libibverbs does not find it", "pass /dev/infiniband in")
	})
}

func TestPortDown(t *testing.T) {
	if os.Getenv("SOFTROCE_OUT") == "" {
		t.Skip("adds a device, and so runs only in scripts/softroce-vm")
	}
	run := func(tool, args string) {
		if out, err := exec.Command(rig.NeedTool(t, tool), strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("%s %s: %v: %s", tool, args, err, out)
		}
	}
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		run("ip", "link add unplugged type dummy")
		defer run("ip", "link delete unplugged")
		run("rdma", "link add down0 type rxe netdev unplugged")
		defer run("rdma", "link delete down0")
		checkFallback(t, rig.Options{Env: []string{"WEFT_INTERFACES=down0"}}, "port down0:1 is down", "ip link set")
		testbed.Pair(t, tr) // by default, the port that is up
	})
}

func TestLockedMemoryTooLow(t *testing.T) {
	onRealDevice(t, func(t *testing.T, _ testbed.Transport) {
		checkFallback(t, rig.Options{Args: []string{"limit"}, User: nobody}, "locked memory limited to 64 KiB", "ulimit -l")
	})
}

const beyondLimit = 1536 << 10

// limited has room to lock its buffers, but not what it sends, receives or exposes.
var limited = testbed.NewBareRole("limited", func(p *testbed.Peer) {
	limitLockedMemory(p.T, 4<<20)
	p.Dial()
	p.Send(tagKey, p.Alloc(beyondLimit, weft.RemoteAll).Key())
	p.Send(tagData, p.Recv(tagData))
	roundTrip(p.Side, p.Open(p.Recv(tagKey)), beyondLimit, 3)
	_, err := p.W.Alloc(beyondLimit, deviceAtomics)
	p.Say(err)
	p.Say(counter(p.W, "registration_failures") >= 3)
	p.Recv(tagDone)
})

func TestTransfersBeyondTheLockedMemoryLimit(t *testing.T) {
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		s, child := testbed.Listen(t, tr).Spawn(limited, rig.Options{User: nobody})
		roundTrip(s, s.Open(s.Recv(tagKey)), beyondLimit, 4)
		echo(s, beyondLimit)
		s.Send(tagKey, s.Alloc(beyondLimit, weft.RemoteAll).Key())
		if refusal := child.Hear(); !strings.Contains(refusal, "ulimit -l") {
			t.Errorf("DeviceAtomics on memory that cannot be locked: %s", refusal)
		}
		child.Expect("true") // registrations did fail
		s.Send(tagDone, nil)
		child.Wait()
	})
}

// The mapping is private, since Linux 6.1 pins no shared one that is read-only.
func TestReadOnlyMappingOnADevice(t *testing.T) {
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		memory, err := unix.Mmap(-1, 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		testbed.Check(t, err)
		t.Cleanup(func() { testbed.Check(t, unix.Munmap(memory)) })
		testbed.Check(t, unix.Mprotect(testbed.Fill(memory, 1), unix.PROT_READ))
		a, b := testbed.Pair(t, tr)
		checkReadOnly(a, b, memory)
	})
}
