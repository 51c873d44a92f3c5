package main

// Setting weft beside another build of itself.

import (
	"context"
	"slices"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// builtAs has the contender's processes run another build of this program, with more in their environment.
func (c contender) builtAs(name string, program func(context.Context, *lab) (string, error), env ...string) contender {
	return contender{name: name, needs: c.needs, start: func(ctx context.Context, l *lab) (trial, error) {
		path, err := program(ctx, l)
		if err != nil {
			return nil, err
		}
		defer child.Substitute(path, env)()
		return c.start(ctx, l)
	}}
}

// against replaces the peers of each row by the weft of another build.
func against(rows []row, program string) []row {
	rows = slices.Clone(rows)
	for i := range rows {
		r := &rows[i]
		r.target, r.peers = 0, []contender{r.weft.builtAs(program, func(context.Context, *lab) (string, error) { return program, nil })}
	}
	return rows
}
