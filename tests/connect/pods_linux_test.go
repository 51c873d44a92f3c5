package connect

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// podRole mounts a shared folder at a path of its own, and then runs a process
// in a user namespace whose root is the given user of the host.
var podRole = rig.NewRole("pod", func(p *rig.Parent) error {
	user, err := strconv.Atoi(p.Args[1])
	if err != nil {
		return err
	}
	if err := syscall.Mount(p.Args[0], os.Getenv("WEFT_SOCKET_DIR"), "", syscall.MS_BIND, ""); err != nil {
		return err
	}
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: user, Size: 1}}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), "WEFTTEST_ROLE=process", "HOME=/nonexistent")
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", os.NewFile(1, "control"), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids,
		Credential: &syscall.Credential{NoSetGroups: true},
	}
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		for line := range p.Lines() {
			fmt.Fprintln(in, line)
		}
	}()
	return cmd.Run()
})

// openFolder returns a folder for any user, whose path is too long for a socket.
func openFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("", strings.Repeat("weft", 30))
	testbed.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	testbed.Check(t, os.Chmod(dir, 0o777|os.ModeSticky))
	return dir
}

// startPod starts a process in network, PID, IPC, mount and user namespaces of its own.
func startPod(t *testing.T, ns *rig.Netns, shared string, user int, env ...string) process {
	env = append([]string{"WEFT_LOG=warn", shmOrTCP, "WEFT_SOCKET_DIR=" + openFolder(t)}, env...)
	return process{podRole.Start(t, rig.Options{Net: ns, Container: true, Env: env, Args: []string{shared, fmt.Sprint(user)}}), t}
}

func twoPodNetworks(t *testing.T) (a, b *rig.Netns) {
	a, b = rig.NewNetns(t), rig.NewNetns(t)
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	return a, b
}

func TestPodsShareMemoryThroughAFolder(t *testing.T) {
	for name, c := range map[string]struct {
		userB             int
		secret            string
		apart             bool
		transport, reason string
	}{
		"one user":              {2001, "", false, "shm", ""},
		"two users with secret": {2002, secret, false, "shm", ""},
		"two users":             {2002, "", false, "tcp", "different users"},
		"two folders":           {2001, secret, true, "tcp", "do not share the folder"},
	} {
		t.Run(name, func(t *testing.T) {
			netA, netB := twoPodNetworks(t)
			dirA := openFolder(t)
			dirB := dirA
			if c.apart {
				dirB = openFolder(t)
			}
			env := []string{"WEFT_SECRET=" + c.secret, insecureVariable + "=1"}
			a, b := startPod(t, netA, dirA, 2001, env...), startPod(t, netB, dirB, c.userB, env...)
			a.wantDial(b.do("listen", "10.0.0.2:7000"), c.transport)
			b.wantDial(a.do("listen", "10.0.0.1:7000"), c.transport)
			if c.reason != "" {
				wantLog(t, a.Log, "level=WARN", "slower transport", c.reason)
			} else if a.Log() != "" {
				t.Errorf("the log has:\n%s", a.Log())
			}
			if left, err := os.ReadDir(dirA); len(left) > 0 || err != nil {
				t.Errorf("the folder holds %v, %v", left, err)
			}
		})
	}
}

func TestSocketsLeftByACrashAreCleared(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	socket := func(name string, crashed bool) {
		l, err := net.ListenUnix("unixpacket", &net.UnixAddr{Net: "unixpacket", Name: name})
		testbed.Check(t, err)
		l.SetUnlinkOnClose(false)
		if t.Cleanup(func() { l.Close() }); crashed {
			l.Close()
		}
	}
	stale, live, file := "weft-"+strings.Repeat("0", 32), "weft-"+strings.Repeat("1", 32), "weft-"+strings.Repeat("2", 32)
	socket(stale, true)
	socket(live, false)
	socket("weft-other", true)
	testbed.Check(t, os.WriteFile(file, nil, 0o600))
	newNode(t, weft.Config{SocketDir: dir})
	if left, _ := filepath.Glob("*"); strings.Join(left, " ") != live+" "+file+" weft-other" {
		t.Errorf("the folder holds %q", left)
	}
}

// While a fleet rolls from one stage to the next, any two of its pods can dial each other.
func TestSecretIsRotatedWithNoFailedDial(t *testing.T) {
	shared, files := openFolder(t), openFolder(t)
	for _, name := range []string{"old", "new"} {
		testbed.Check(t, os.WriteFile(filepath.Join(files, name), []byte(name+" secret\n"), 0o644))
	}
	stages := [][2]string{{"old", ""}, {"old", "new"}, {"new", "old"}, {"new", ""}}
	var networks [2]*rig.Netns
	networks[0], networks[1] = twoPodNetworks(t)
	pods, addrs := make([]process, len(stages)), make([]string, len(stages))
	for i, stage := range stages {
		env := []string{"WEFT_SECRET_FILE=" + filepath.Join(files, stage[0])}
		if stage[1] != "" {
			env = append(env, "WEFT_ACCEPT_SECRET_FILES="+filepath.Join(files, stage[1]))
		}
		pods[i] = startPod(t, networks[i%2], shared, 2001+i, env...)
		if addrs[i] = pods[i].do("listen", fmt.Sprintf("10.0.0.%d:0", 1+i%2)); i > 0 {
			pods[i].wantDial(addrs[i-1], "shm")
			pods[i-1].wantDial(addrs[i], "shm")
		}
	}
	if answer := pods[0].try("dial", addrs[3]); !strings.Contains(answer, "secrets differ") {
		t.Errorf("after the rotation, the old secret gives %s", answer)
	}
}
