package rig

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// A Netns is a network namespace that stands for a host. It has no name in the
// file system, so it cannot outlive the test.
type Netns struct {
	t    testing.TB
	file *os.File
}

// NewNetns makes a namespace that has only a loopback interface.
func NewNetns(t testing.TB) *Netns {
	t.Helper()
	NeedRoot(t)
	file, err := createNetns()
	if err != nil {
		Unavailable(t, "cannot make a network namespace: %v", err)
	}
	t.Cleanup(func() { file.Close() })
	n := &Netns{t, file}
	n.IP("link set lo up")
	return n
}

// Do calls f on a thread inside the namespace. Sockets that f opens and
// processes that it starts stay inside; goroutines that it starts do not.
func (n *Netns) Do(f func() error) error { return enterNetns(n.file, f) }

// IP runs ip(8) commands inside, such as "addr add 10.0.0.1/24 dev eth0".
func (n *Netns) IP(commands ...string) {
	n.t.Helper()
	n.run(strings.Join(commands, "\n"), "ip", "-batch", "-")
}

// TC runs tc(8) commands inside, such as "qdisc del dev lo root".
func (n *Netns) TC(commands ...string) {
	n.t.Helper()
	n.run(strings.Join(commands, "\n"), "tc", "-batch", "-")
}

// Nft runs an nftables script inside.
func (n *Netns) Nft(script string) {
	n.t.Helper()
	n.run(script, "nft", "-f", "-")
}

// Drop silently drops this percentage of the packets that arrive from outside,
// in place of any earlier rules.
func (n *Netns) Drop(percent int) {
	n.t.Helper()
	chance := ""
	if percent < 100 {
		chance = fmt.Sprint("numgen random mod 100 < ", percent)
	}
	n.Nft(`flush ruleset
table inet rig {
	chain input {
		type filter hook input priority 0;
		iifname != "lo" ` + chance + ` counter drop
	}
}`)
}

// Dropped counts the packets dropped since the last call of Drop.
func (n *Netns) Dropped() (packets int) {
	n.t.Helper()
	_, counter, _ := strings.Cut(n.run("", "nft", "list", "ruleset"), "packets")
	_, err := fmt.Sscan(counter, &packets)
	check(n.t, err)
	return packets
}

// Join connects n and peer by a veth pair whose ends are both called device,
// and gives them addresses such as "10.0.0.1/24" or "fd00::1/64".
func (n *Netns) Join(peer *Netns, device, addr, peerAddr string) {
	n.t.Helper()
	n.IP(fmt.Sprintf("link add %s type veth peer name %[1]s netns /proc/%d/fd/%d", device, os.Getpid(), peer.file.Fd()))
	n.bringUp(device, addr)
	peer.bringUp(device, peerAddr)
}

func (n *Netns) bringUp(device, addr string) {
	n.t.Helper()
	add := "addr add " + addr + " dev " + device
	if strings.Contains(addr, ":") {
		add += " nodad" // Usable at once.
	}
	n.IP(add, "link set "+device+" up")
}

func (n *Netns) run(input, tool string, args ...string) string {
	n.t.Helper()
	cmd := exec.Command(NeedTool(n.t, tool), args...)
	cmd.Stdin = strings.NewReader(input + "\n")
	var out []byte
	err := n.Do(func() (err error) {
		out, err = cmd.CombinedOutput()
		return err
	})
	if err != nil {
		n.t.Fatalf("%s: %v\n%s\n%s", tool, err, input, out)
	}
	return string(out)
}
