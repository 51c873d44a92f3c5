//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

var errNoLibrary = errors.New("the OpenSHMEM library for C needs Linux")

func compile(*cobra.Command, []string) error { return errNoLibrary }

func installLibrary(*cobra.Command, string) error { return errNoLibrary }
