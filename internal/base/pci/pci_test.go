package pci

import (
	"io/fs"
	"path"
	"testing"
	"testing/fstest"
)

func TestNearness(t *testing.T) {
	host := fstest.MapFS{}
	for place, node := range map[string]string{
		"pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:04.0/gpu":         "0",
		"pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:08.0/same-switch": "0",
		"pci0000:3a/0000:3a:02.0/same-complex":                          "0",
		"pci0000:17/0000:17:00.0/same-node":                             "0",
		"pci0000:85/0000:85:00.0/other-node":                            "1",
	} {
		host[path.Base(place)] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("devices/" + place)}
		host["devices/"+place+"/numa_node"] = &fstest.MapFile{Data: []byte(node + "\n")}
	}
	defer func(was fs.FS) { Devices = was }(Devices)
	Devices = host
	for device, want := range map[string]int{"same-switch": 4, "same-complex": 2, "same-node": 1, "other-node": 0, "missing": 0, "": 0} {
		if got, back := Nearness("gpu", device), Nearness(device, "gpu"); got != want || back != want {
			t.Errorf("%q is %d and %d near, want %d", device, got, back, want)
		}
	}
}
