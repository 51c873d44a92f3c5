package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft-hpc/weft/internal/config"
)

// A shmemOperation is a work of ./shmempe, and the work that does its job with package weft alone.
type shmemOperation struct{ work, beside string }

var (
	shmemOperationsOnWords = []shmemOperation{
		{"Load", "weft.Load"}, {"Fetch", "weft.Fetch"}, {"CompareAndSwap", "weft.CompareAndSwap"}, {"Update", "weft.Updates"},
		{"Lock", "spin-lock"}, {"TryLock", "spin-lock"}, {"barrier", "swap-nothing"}, {"Sync", "swap-nothing"},
		{"Split+Close", "Worker.Alloc+Open"},
	}
	shmemOperationsOnData = []shmemOperation{
		{"Put+Quiet", "Remote.Put+Flush"}, {"Put+QuietRank", "Remote.Put+Flush"}, {"Put+Context.Quiet", "Remote.Put+Flush"},
		{"Get", "Remote.Get"}, {"StartPut", "Remote.Puts"}, {"StartGet", "Remote.StartGets"},
		{"PutStrided", "Remote.Put-each"}, {"GetStrided", "Remote.StartGet-each"},
		{"PutSignal+WaitUntil", "ping-pong"}, {"PutSignal+WaitAny", "ping-pong"}, {"Put+Fence+WaitUntil", "ping-pong"},
		{"broadcast", "one-way"}, {"reduce", "swap+Sum"}, {"Scan", "swap+Sum"}, {"ExclusiveScan", "swap+Sum"},
		{"Collect", "swap+Concat"}, {"all-to-all", "swap+copy"}, {"Alloc+Free", "Worker.Alloc+Open"},
	}
)

// shmemOperationRows are package shmem's part of the sweep of operations, between two PEs.
func shmemOperationRows(sizes []int) (rows []row) {
	if sizes == nil {
		sizes = operationSizes
	}
	for _, link := range []string{"shm", "tcp", "tls"} {
		add := func(size int, operations []shmemOperation) {
			for _, op := range operations {
				peer := weftOn(link, "weft alone").doing(order{work: op.beside, size: size}, 2, nanos)
				peer.name = op.beside
				rows = append(rows, row{
					name:  fmt.Sprintf("%s/shmem.%s/%s", link, op.work, config.FormatSize(int64(size))),
					group: "Operations of package shmem on " + link, unit: nanos, target: fairRatio, probed: link == "shm",
					weft: weftOn(link, "shmem").doing(order{work: op.work, size: size}, 2, nanos), peers: []contender{peer},
				})
			}
		}
		add(8, shmemOperationsOnWords)
		for _, size := range sizes {
			add(max(size&^7, 8), shmemOperationsOnData) // The elements are words.
		}
	}
	return rows
}

// weftOn returns weftLibrary on one kind of link. Each name has jobs of its own.
func weftOn(link, name string) library {
	env := []string{"env", "WEFT_TRANSPORTS=" + link}
	if link == "tls" {
		env = []string{"env", "WEFT_TRANSPORTS=tcp", "WEFT_ENCRYPT=on", "WEFT_SECRET=a secret for one benchmark on loopback"}
	}
	lib := weftLibrary
	lib.name = name + " on " + link
	lib.command = func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		launcher, program, err := weftLibrary.command(ctx, l, processes)
		return slices.Concat(env, launcher), program, err
	}
	return lib
}
