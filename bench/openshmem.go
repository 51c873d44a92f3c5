package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/weft-hpc/weft/internal/config"
)

// openSHMEMRows run one C program, peers/oshmem.c, built with weft cc and with Open MPI's oshcc.
func openSHMEMRows() []row {
	var rows []row
	for _, transport := range transports {
		ours, theirs := weftForC(transport), oshmemOn(transport)
		target := func(onShm float64) float64 { return map[string]float64{"shm": onShm, "tcp": 1}[transport] }
		add := func(work string, u unit, onShm float64, peers ...library) {
			o := order{work: work, size: 8}
			r := row{name: "openshmem/" + transport + "/" + work, unit: u, target: target(onShm), probed: true, weft: ours.doing(o, 2, u)}
			for _, lib := range peers {
				r.peers = append(r.peers, lib.doing(o, 2, u))
			}
			rows = append(rows, r)
		}
		add("put-rate", rate, 4, theirs[0])
		add("put-quiet", nanos, 4, theirs[0])
		add("get", nanos, 4, theirs[0])
		add("fetch-add", nanos, 4, theirs[0])
		add("barrier", nanos, 1/0.6, theirs...)
		add("reduce", nanos, 1/0.6, theirs...)
		rows = append(rows, row{
			name: "openshmem/" + transport + "/job", unit: nanos, target: target(10), runs: 3,
			weft: ours.starting(2), peers: []contender{theirs[0].starting(2)},
		})
	}
	return grouped("OpenSHMEM in C", rows)
}

// openSHMEMSweep times every family of routines. Short ones on shm should be twice as fast as Open MPI's.
func openSHMEMSweep(sizes []int) []row {
	if sizes == nil {
		sizes = []int{8, 512, 16 * kib, 256 * kib, 2 * mib}
	}
	var rows []row
	for _, transport := range transports {
		ours, theirs := weftForC(transport), oshmemOn(transport)
		add := func(pes, size int, peers []library, works ...string) {
			for _, work := range works {
				o := order{work: work, size: size}
				r := row{unit: nanos, target: 1, weft: ours.doing(o, pes, nanos)}
				r.name = fmt.Sprintf("openshmem/%s/%s/%s/%d-PEs", transport, work, config.FormatSize(int64(size)), pes)
				if transport == "shm" && size <= 8 {
					r.target = 2
				}
				for _, lib := range peers {
					r.peers = append(r.peers, lib.doing(o, pes, nanos))
				}
				rows = append(rows, r)
			}
		}
		add(2, 8, theirs[:1], "fetch-add", "compare-swap", "idle-quiet", "idle-fence", "test-miss", "wait-hit")
		add(2, 512, theirs[:1], "iput")
		for _, size := range sizes {
			add(2, size, theirs[:1], "putmem", "getmem")
		}
		for _, pes := range []int{2, 4, 8} {
			add(pes, 8, theirs[:1], "lock", "ring-waiting", "ring-polling")
			add(pes, 8, theirs, "barrier", "malloc")
			for _, size := range sizes {
				add(pes, size, theirs, "broadcast", "fcollect", "collect", "alltoall", "reduce")
			}
		}
	}
	return grouped("OpenSHMEM in C, by routine", rows)
}

// oshmemOn returns OSHMEM with its own collectives, and with MPI's. All that they send takes the transport.
func oshmemOn(transport string) []library {
	flags := "--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any --mca pml ucx -x UCX_TLS=" + mappedOnly
	if transport == "tcp" {
		flags = "--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any --mca pml ucx -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo"
	}
	return []library{
		openMPI("OSHMEM "+transport, "oshcc", "oshmem.c", flags),
		openMPI("OSHMEM "+transport+", MPI's collectives", "oshcc", "oshmem.c", flags+" --mca scoll_mpi_enable 1 --mca scoll_mpi_priority 100"), //nolint:misspell // Open MPI's name
	}
}

func weftForC(transport string) library {
	command := func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		weft, err := l.buildGo(ctx, "", "./cmd/weft")
		if err != nil {
			return nil, "", err
		}
		program := filepath.Join(l.dir, "oshmem-weft")
		_, err = shared(l, program, func() (string, error) {
			return output(exec.CommandContext(ctx, weft, "cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, "peers/oshmem.c"))
		})
		return []string{"env", "WEFT_TRANSPORTS=" + transport, weft, "run", "-n", strconv.Itoa(processes)}, program, err
	}
	return library{name: "weft cc on " + transport, needs: []string{"go", "cc"}, command: command}
}
