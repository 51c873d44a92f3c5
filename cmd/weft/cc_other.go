//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

var errNoLibrary = errors.New("the C libraries need Linux")

func compile(*cobra.Command, []string) error { return errNoLibrary }

func installLibrary(*cobra.Command, string) error { return errNoLibrary }
