package main

import (
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/tune"
)

type tuneOptions struct {
	transports *namesFlag
	duration   durationFlag
	cpus       cpusFlag
}

func newTuneCommand() *cobra.Command {
	o := &tuneOptions{transports: someOf(tune.Transports()...), duration: durationFlag(tune.DefaultDuration)}
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Measure this host and save a cost profile",
		Long: `Tune times every protocol between two processes of this host, and saves the costs
as a profile. Workers that start later choose their protocols by it. Run it while
the host is otherwise idle.

The profile replaces the file that ` + config.EnvProfile + ` names, or else weft/profile.json
in your configuration directory. Delete it to return to the built-in costs.`,
		Example: `  weft tune
  weft tune --transport shm --cpus 0,8
  WEFT_PROFILE=/etc/weft/profile.json weft tune`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.transports.addTo(cmd, "transport", "measure only these; others get the built-in costs")
	cmd.Flags().Var(&o.duration, "duration", "repeat the measurements for this long")
	cmd.Flags().Var(&o.cpus, "cpus", "pin the two processes to these cores, such as 0,1")
	return cmd
}

func (o *tuneOptions) run(cmd *cobra.Command) error {
	if len(o.cpus) > 2 {
		return usagef("--cpus names %d cores; want one or two", len(o.cpus))
	}
	settings, err := config.Resolve(config.Settings{})
	if err != nil {
		return err
	}
	if settings.Profile == "" {
		return fmt.Errorf("there is no configuration directory to keep a profile in; set %s", config.EnvProfile)
	}
	if err := choose.CheckSave(settings.Profile); err != nil {
		return err
	}
	start, progress := time.Now(), newProgress(cmd.ErrOrStderr())
	found, err := tune.Run(cmd.Context(), tune.Options{
		Transports: o.transports.chosen, CPUs: o.cpus, Duration: time.Duration(o.duration),
		Progress: func(pass int, what string) { progress.Show("pass %d: %s", pass, what) },
	})
	progress.Clear()
	if err == nil {
		err = found.Profile.Save(settings.Profile)
	}
	if err != nil {
		return err
	}
	if found.Busy {
		cmd.PrintErrln("weft: warning: the times were erratic; run tune again when the host is idle")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Saved %s (passes: %d, time: %.0f s)\n", settings.Profile, found.Passes, time.Since(start).Seconds())
	return o.printChoices(cmd)
}

// printChoices shows the tables that workers now have for plain and streamed sends.
func (o *tuneOptions) printChoices(cmd *cobra.Command) error {
	info, err := hostInfo(o.transports.chosen)
	if err != nil {
		return err
	}
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, t := range info.Transports {
		t.Protocols = slices.DeleteFunc(t.Protocols, func(r weft.ProtocolRange) bool {
			return r.Operation != "send" || r.Layout != "contiguous" || r.Memory != "heap" || r.Flags != "" && r.Flags != "more"
		})
		if len(t.Protocols) > 0 && slices.Contains(tune.Transports(), t.Name) {
			printProtocols(w, t)
		}
	}
	return w.Flush()
}
