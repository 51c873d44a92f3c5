package verbs

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// sysfsRoot has a folder for each adapter, and configRoot for those that have been given one.
const (
	sysfsRoot  = "/sys/class/infiniband"
	configRoot = "/sys/kernel/config/rdma_cm"
)

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// readSysfs adds to p what verbs has no call for. Each file may be missing.
func (p *Port) readSysfs(root, config fs.FS) {
	if target, _ := fs.ReadLink(root, p.Device+"/device"); pciAddress.MatchString(path.Base(target)) {
		p.PCI = path.Base(target)
	}
	// Only the kernel's software devices name a parent interface.
	_, err := fs.Stat(root, p.Device+"/parent")
	p.software = err == nil

	setClass := func(text string) {
		if class, err := strconv.ParseUint(strings.TrimSpace(text), 10, 8); err == nil {
			p.TrafficClass = uint8(class)
		}
	}
	// The class that the administrator chose for RoCE: for the kernel's connection
	// manager, or in NVIDIA's driver for everything.
	text, _ := fs.ReadFile(config, fmt.Sprintf("%s/ports/%d/default_roce_tos", p.Device, p.Number))
	setClass(string(text))
	text, _ = fs.ReadFile(root, fmt.Sprintf("%s/tc/%d/traffic_class", p.Device, p.Number))
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), "Global tclass="); found {
			setClass(value)
		}
	}
}

// locksFreely reports whether the process, given as its folder in /proc, has
// CAP_IPC_LOCK, which lifts the limit on locked memory. The kernel honours that only
// in the first user namespace, which maps every user to itself.
func locksFreely(process fs.FS) bool {
	const ipcLock = 1 << 14
	users, err := fs.ReadFile(process, "uid_map")
	if err == nil && !slices.Equal(strings.Fields(string(users)), []string{"0", "0", "4294967295"}) {
		return false
	}
	status, _ := fs.ReadFile(process, "status")
	_, rest, _ := strings.Cut(string(status), "CapEff:")
	var effective uint64
	_, err = fmt.Sscanf(rest, "%x", &effective)
	return err == nil && effective&ipcLock != 0
}
