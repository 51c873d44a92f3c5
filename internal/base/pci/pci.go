// Package pci says how near two devices are on a host's PCI tree.
package pci

import (
	"io/fs"
	"os"
	"strings"
)

// Devices has a link for each device, named by its address, to its place in the tree. Tests replace it.
var Devices = os.DirFS("/sys/bus/pci/devices")

// OneRoot is the least Nearness of two devices under one root complex.
const OneRoot = 2

// Nearness returns a number that is greater the less of the host lies between two
// devices: 1 on one NUMA node, 2 under one root complex, and more for each bridge
// that they share. It is zero if they share none of those, or either is unknown.
func Nearness(a, b string) int {
	first, second := bridges(a), bridges(b)
	shared := 0
	for shared < min(len(first), len(second)) && first[shared] == second[shared] {
		shared++
	}
	switch node := nodeOf(a); {
	case shared > 0:
		return 1 + shared
	case node != "" && node != "-1" && node == nodeOf(b):
		return 1
	}
	return 0
}

// bridges lists what lies above a device, from its root complex on.
func bridges(address string) []string {
	place, _ := fs.ReadLink(Devices, address) // as in ../../../devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0
	_, below, _ := strings.Cut(place, "/pci")
	all := strings.Split(below, "/")
	return all[:len(all)-1]
}

func nodeOf(address string) string {
	text, _ := fs.ReadFile(Devices, address+"/numa_node")
	return strings.TrimSpace(string(text))
}
