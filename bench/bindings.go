package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

// bindingsSweep times the C library and the Python package. Python and its packages
// are those that .ci/steps/python installs.
func bindingsSweep(sizes []int) []row {
	if sizes == nil {
		sizes = []int{8, 600, 6000, 64 * kib, 300_000, mib, 16 * mib}
	}
	var rows []row
	add := func(name, work string, size int, target float64, ours library, peers ...library) *row {
		o := order{work: work, size: size}
		r := row{name: name + "/" + work + "/" + config.FormatSize(int64(size)), unit: nanos, target: target, probed: true, weft: ours.doing(o, 2, nanos)}
		for _, lib := range peers {
			r.peers = append(r.peers, lib.doing(o, 2, nanos))
		}
		rows = append(rows, r)
		return &rows[len(rows)-1]
	}

	inGo := at(perf.Latency, 8).on("shm")
	add("c/shm", "latency", 8, 0, weftInC("shm")).peers = []contender{inGo.as("weft in Go", inGo.figure)}
	add("c/shm", "latency", mib, 1, weftInC("shm")).peers = []contender{ucxSM.doing(at(perf.Latency, mib).on("shm"))}
	for _, size := range sizes {
		add("python/shm", "latency", size, 1, python("blocking", "shm"), mpi4py("", ""), mpi4py(", no CMA", "--mca smsc ^cma"))
	}
	add("python/asyncio/shm", "call", 8, 10, python("asyncio", "shm"), python("uvloop", "tcp"))
	add("python/asyncio/shm", "rare-call", 8, 1, python("asyncio", "shm"), python("uvloop", "tcp"))
	add("python/asyncio/tcp", "call", 8, 5, python("asyncio", "tcp"), python("grpcio", "tcp"), python("grpc.aio", "tcp"))
	rows = append(rows, row{
		name: "python/asyncio/shm/idle", unit: coreShare, target: 0.01, runs: 3,
		weft: python("asyncio", "shm").doing(order{work: "idle", size: 8}, 2, coreShare),
	})
	for _, size := range []int{8, mib} {
		add("python/dask/shm", "call", size, 2, python("dask-weft", "shm"), python("dask-tcp", "tcp"))
	}

	for _, transport := range transports {
		for _, work := range strings.Fields("crossing started claim call put get list lease fetch-add compare-swap flush") {
			add("c/"+transport, work, 8, 0, weftInC(transport))
		}
		for _, work := range strings.Fields("recv numpy call put get list lease fetch-add compare-swap flush") {
			add("python/"+transport, work, 8, 0, python("blocking", transport))
		}
	}
	return grouped("C and Python", rows)
}

func weftRun(ctx context.Context, l *lab, transport string, processes int) ([]string, error) {
	weft, err := l.buildGo(ctx, "", "./cmd/weft")
	return []string{"env", "WEFT_TRANSPORTS=" + transport, weft, "run", "-n", strconv.Itoa(processes)}, err
}

func weftInC(transport string) library {
	command := func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		launcher, err := weftRun(ctx, l, transport, processes)
		if err != nil {
			return nil, "", err
		}
		program := filepath.Join(l.dir, "weft-in-c")
		_, err = shared(l, program, func() (string, error) {
			return output(exec.CommandContext(ctx, launcher[2], "cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, "peers/weft.c", "-lweft"))
		})
		return launcher, program, err
	}
	return library{name: "weft in C on " + transport, needs: []string{"go", "cc"}, command: command}
}

func pythonTool(name string) string {
	return filepath.Join(filepath.Dir(defaultPeers()), "python", "bin", name)
}

// pythonScript returns a script that runs peers/python.py as one kind of program, with weft's package installed.
func pythonScript(ctx context.Context, l *lab, kind string) (string, error) {
	site := filepath.Join(l.dir, "site")
	root, err := l.source(ctx)
	if err == nil {
		_, err = shared(l, site, func() (string, error) {
			return output(exec.CommandContext(ctx, pythonTool("python"), "-m", "pip", "install", "--no-index", "--no-build-isolation",
				"--upgrade", "--target", site, filepath.Join(root, "python")))
		})
	}
	if err != nil {
		return "", err
	}
	script := filepath.Join(l.dir, "python-"+kind)
	return shared(l, script, func() (string, error) {
		text := fmt.Sprintf("#!/bin/sh\nPYTHONPATH=%q exec %q -u peers/python.py %s \"$@\"\n", site, pythonTool("python"), kind)
		return script, os.WriteFile(script, []byte(text), 0o700)
	})
}

func python(kind, transport string) library {
	command := func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		launcher, err := weftRun(ctx, l, transport, processes)
		if err != nil {
			return nil, "", err
		}
		script, err := pythonScript(ctx, l, kind)
		return launcher, script, err
	}
	return library{name: kind + " on " + transport, needs: []string{"go", "cc", pythonTool("python")}, command: command}
}

func mpi4py(setting, flags string) library {
	command := func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		script, err := pythonScript(ctx, l, "mpi4py")
		args := fmt.Sprint("-np ", processes, " --allow-run-as-root --map-by :oversubscribe --bind-to none --mca btl sm,self --mca pml ob1 ", flags)
		return append([]string{pythonTool("mpirun")}, strings.Fields(args)...), script, err
	}
	return library{name: "mpi4py" + setting, needs: []string{pythonTool("mpirun")}, command: command}
}
