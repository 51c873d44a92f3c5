package main

import (
	"strings"

	"github.com/spf13/cobra"
)

func newCCCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "cc [COMPILER ARGUMENT...] | --install DIR",
		Aliases: []string{"c++"},
		Short:   "Compile and link a C or C++ program with OpenSHMEM, or install the C libraries",
		Long: `Cc runs the C compiler with the headers and the library of OpenSHMEM 1.6, as oshcc does.
Given a C++ file, or called as "weft c++", it runs the C++ compiler. OSHMEM_CC and
OSHMEM_CXX name other compilers than cc and c++, and --showme prints the command.

The first use builds the library in the user's cache folder, which needs Go and a C
compiler. Programs load it from there.

With -lweft, a program can use weft.h too: messages, calls and regions.

With --install, it writes both libraries into DIR instead, with their headers, the pkg-config
files weft.pc and weft-shmem.pc, and the commands oshcc, oshc++ and oshrun. Those need no Go.`,
		Example: `  weft cc -O2 -o hello hello.c && weft run -n 4 ./hello
  weft cc --install /opt/weft`,
		DisableFlagParsing:    true, // The flags are the compiler's.
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("no files to compile")
			}
			switch flag, dir, joined := strings.Cut(args[0], "="); {
			case flag == "-h" || flag == "--help":
				return cmd.Help()
			case flag != "--install":
				return compile(cmd, args)
			case joined && len(args) == 1 && dir != "":
				return installLibrary(cmd, dir)
			case !joined && len(args) == 2 && args[1] != "":
				return installLibrary(cmd, args[1])
			}
			return usagef("--install takes one folder, and nothing else")
		},
	}
}
