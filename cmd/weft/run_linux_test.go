package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/job/launch"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A console is a shell with job control on a terminal of its own.
type console struct {
	t      *testing.T
	keys   *os.File
	screen rig.Log
}

// newConsole runs a script in which $WEFT is the command, and $RANK the text of rank.
func newConsole(t *testing.T, script, rank string) *console {
	t.Parallel()
	bash := rig.NeedTool(t, "bash")
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	testbed.Check(t, err)
	t.Cleanup(func() { master.Close() })
	testbed.Check(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	testbed.Check(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	testbed.Check(t, err)
	defer tty.Close()

	r := newWeft(t, nil)
	r.Env = append(r.Env, "WEFT="+r.Path, "RANK="+rank)
	r.Path, r.Args = bash, []string{"bash", "-c", "set -m; trap : INT; " + script}
	r.Stdin, r.Stdout, r.Stderr = tty, tty, tty
	r.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	r.start()
	c := &console{t: t, keys: master}
	go func() { _, _ = io.Copy(&c.screen, master) }() // It ends with the last process on the terminal.
	return c
}

func (c *console) press(keys string) {
	_, err := c.keys.WriteString(keys)
	testbed.Check(c.t, err)
}

func (c *console) await(pattern string) {
	c.t.Helper()
	re := regexp.MustCompile("(?s)" + pattern)
	if !rig.Eventually(30*time.Second, func() bool { return re.MatchString(c.screen.String()) }) {
		c.t.Fatalf("the screen does not show %q:\n%s", pattern, c.screen.String())
	}
}

func TestRunPromptsAndLeavesOtherKeys(t *testing.T) {
	for _, flags := range []string{"-n 1", "-n 2", "-n 2 --label"} {
		t.Run(flags, func(t *testing.T) {
			c := newConsole(t, `$WEFT run `+flags+` sh -c "$RANK"; read next; echo "shell got $next"`,
				`[ $PMI_RANK = 0 ] || exit 0; printf 'How many? '; read n; [ -t 0 ] && echo "rank got $n"; sleep 0.1`)
			c.await(`How many\?`)
			c.press("3\nls\n")
			c.await(`rank got 3.*shell got ls`)
		})
	}
}

// A rank may ask for the terminal at any moment, also while the launcher is busy with
// its group, as it is after passing on a signal. This one asks without pause.
func TestRunLendsTheTerminalWheneverARankAsks(t *testing.T) {
	c := newConsole(t, `for i in 1 2 3 4 5; do $WEFT run -n 1 sh -c "$RANK"; done; echo over`,
		`trap : TTIN; trap 'until [ "$n" ]; do read n; done; echo "rank got $n"; exit' USR1; kill -USR1 $PPID; while :; do :; done`)
	c.press("1\n2\n3\n4\n5\n")
	c.await(`rank got 1.*rank got 5.*over`)
}

func TestRunLeavesKeysThatNoRankReads(t *testing.T) {
	c := newConsole(t, `trap '' TTIN; $WEFT run -n 2 sh -c "$RANK"; read next; echo "shell got $next"`,
		`grep SigIgn /proc/self/status; sleep 0.3`)
	c.await(`SigIgn:\s+0+[0-9a-f]\s.*SigIgn:\s+0+[0-9a-f](\s|$)`) // Under nohup, SIGHUP stays ignored.
	c.press("ls\n")
	c.await(`shell got ls`)
}

func TestRunGivesEachRankOneInterrupt(t *testing.T) {
	for name, ask := range map[string]string{"terminal kept": ":", "terminal lent": "read n"} {
		t.Run(name, func(t *testing.T) {
			c := newConsole(t, `$WEFT run -n 2 sh -c "$RANK"; echo "status $?"`,
				`trap 'echo caught $PMI_RANK' INT; `+ask+`; echo ready; while :; do sleep 0.02; done`)
			c.press("\n")
			c.await(`ready.*ready`)
			c.press("\x03")
			c.await(`caught 0.*caught 1|caught 1.*caught 0`)
			time.Sleep(launch.Echo) // A signal too many would show meanwhile.
			if screen := c.screen.String(); strings.Count(screen, "caught") != 2 || strings.Contains(screen, "status") {
				t.Fatalf("the screen shows:\n%s", screen)
			}
			c.press("\x03")
			c.await(`status 137`)
		})
	}
}

func TestRunIsSuspendedAndResumed(t *testing.T) {
	c := newConsole(t, `$WEFT run -n 2 sh -c "$RANK"; echo suspended; read x; echo "shell got $x"; fg; echo "status $?"`,
		`[ $PMI_RANK = 0 ] || exit 0; read a; echo "first $a"; read b; echo "second $b"`)
	c.press("1\n")
	c.await(`first 1`)
	c.press("\x1a")
	c.await(`suspended`)
	c.press("x\n2\n")
	c.await(`shell got x.*second 2.*status 0`)
}

func TestRunInTheBackgroundTakesNoKeys(t *testing.T) {
	c := newConsole(t, `$WEFT run -n 1 sh -c "$RANK" & wait $!; echo stopped; read x; echo "shell got $x"; fg; echo "status $?"`,
		`read a; echo "rank got $a"`)
	c.press("x\n1\n")
	c.await(`stopped.*shell got x.*rank got 1.*status 0`)
}

func TestRunLetsACompressorFinish(t *testing.T) {
	log := t.TempDir() + "/log"
	r := weftCommand(t, []string{"LOG=" + log}, "run", "-n", "2", rig.NeedTool(t, "bash"), "-c",
		`exec > >(sleep 0.1; tail -n 1 >$LOG$PMI_RANK); seq 1000`)
	for _, rank := range []string{"0", "1"} {
		if got, err := os.ReadFile(log + rank); r.code != 0 || string(got) != "1000\n" {
			t.Errorf("rank %s left %q, %v; the command gave %+v", rank, got, err, r)
		}
	}
}
