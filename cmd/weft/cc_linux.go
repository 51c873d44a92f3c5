package main

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft/internal/clib"
)

// compile turns this process into the compiler's wrapper, and returns only if it cannot.
func compile(cmd *cobra.Command, args []string) error {
	prefix, err := clib.Cached(cmd.Context(), releaseName(), cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	wrapper := filepath.Join(prefix, "bin", "oshcc")
	if cmd.CalledAs() == "c++" || slices.ContainsFunc(args, isCPlusPlus) {
		wrapper = filepath.Join(prefix, "bin", "oshc++")
	}
	return syscall.Exec(wrapper, append([]string{wrapper}, args...), os.Environ())
}

func isCPlusPlus(file string) bool {
	return slices.Contains([]string{".cc", ".cpp", ".cxx", ".c++", ".C", ".hpp", ".hh", ".hxx", ".h++"}, filepath.Ext(file))
}

func installLibrary(cmd *cobra.Command, prefix string) error {
	return clib.Install(cmd.Context(), prefix, releaseName(), cmd.ErrOrStderr())
}
