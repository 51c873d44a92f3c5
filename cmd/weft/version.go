package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// number is the version of this source. The C library and the Python package have the same, which a test checks.
const number = "0.1.0"

// version is set by scripts/release. Other builds report what the Go tool recorded.
var version string

// releaseName returns the version of the module that the command was built from.
func releaseName() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, build.Main.Version, "(devel)")
	}
	return cmp.Or(version, "(unknown)")
}

// describeVersion also names the build, unless that is the release itself.
func describeVersion() string {
	build := runtime.Version()
	if name := releaseName(); name != "v"+number {
		build += ", source " + name + ","
	}
	return fmt.Sprintf("%s (%s %s/%s)", number, build, runtime.GOOS, runtime.GOARCH)
}
