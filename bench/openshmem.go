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
		ours := weftForC(transport)
		accesses, collectives := oshmemOn(transport)
		target := func(onShm float64) float64 { return map[string]float64{"shm": onShm, "tcp": 1}[transport] }
		add := func(work string, u unit, onShm float64, peers ...library) {
			o := order{work: work, size: 8}
			r := row{name: "openshmem/" + transport + "/" + work, unit: u, target: target(onShm), probed: true, weft: ours.doing(o, 2, u)}
			for _, lib := range peers {
				r.peers = append(r.peers, lib.doing(o, 2, u))
			}
			rows = append(rows, r)
		}
		add("put-rate", rate, 4, accesses...)
		add("put-quiet", nanos, 4, accesses...)
		add("get", nanos, 4, accesses...)
		add("fetch-add", nanos, 4, accesses...)
		add("barrier", nanos, 1/0.6, collectives...)
		add("reduce", nanos, 1/0.6, collectives...)
		rows = append(rows, row{
			name: "openshmem/" + transport + "/job", unit: nanos, target: target(10), runs: 3,
			weft: ours.starting(2), peers: []contender{accesses[0].starting(2)},
		})
	}
	return grouped("OpenSHMEM in C", rows)
}

// openSHMEMSweep times every family of routines. A few jobs serve all the rows of one transport and number of PEs.
func openSHMEMSweep(sizes []int) (rows []row) {
	if sizes == nil {
		sizes = []int{8, 512, 16 * kib, 256 * kib, 2 * mib}
	}
	for _, transport := range transports {
		accesses, collectives := oshmemOn(transport)
		for _, pes := range []int{2, 4, 8} {
			// Open MPI moves each element of a strided transfer alone, so a longer one would take seconds.
			longestStrided := 16 * kib
			if transport == "tcp" && pes > 2 {
				longestStrided = 512
			}
			add := func(size int, peers []library, works ...string) {
				for _, work := range works {
					rows = append(rows, routineRow(transport, pes, order{work: work, size: size}, peers))
				}
			}
			if pes == 2 {
				add(8, accesses, "idle-quiet", "idle-fence", "test-miss", "wait-hit", "wait-any", "test-some", "context", "ring-computing")
			}
			add(8, accesses, "fetch-add", "fetch-add-nbi", "compare-swap", "add-rate", "lock", "ring-waiting", "ring-polling")
			add(8, collectives, "barrier", "sync", "put-barrier", "malloc")
			add(8, nil, "team") // Open MPI has no teams.
			for _, size := range sizes {
				size = max(size&^7, 8) // The elements are words.
				add(size, accesses, "putmem", "getmem", "put-nbi", "get-nbi", "put-signal")
				add(size, collectives, "broadcast", "fcollect", "collect", "alltoall", "reduce", "scan")
				if size > 8 && size <= longestStrided {
					add(size, accesses, "iput", "iget", "alltoalls")
				}
			}
		}
	}
	return rows
}

// routineRow asks that a routine be as fast as Open MPI's, and twice as fast if it is short and on shm.
func routineRow(transport string, pes int, o order, peers []library) row {
	r := row{
		name:  fmt.Sprintf("openshmem/%s/%s/%s/%d-PEs", transport, o.work, config.FormatSize(int64(o.size)), pes),
		group: fmt.Sprintf("OpenSHMEM in C, %d PEs on %s", pes, transport),
		unit:  nanos, target: 1, probed: transport == "shm" && pes == 2, weft: weftForC(transport).doing(o, pes, nanos),
	}
	if transport == "shm" && o.size <= 8 && o.work != "ring-computing" {
		r.target = 2
	}
	if peers == nil {
		r.target = 0
	}
	if o.work == "ring-polling" {
		o.work = "ring-waiting" // A PE of Open MPI that polls neither yields its core nor serves tcp, so its ring would stall.
	}
	for _, lib := range peers {
		r.peers = append(r.peers, lib.doing(o, pes, nanos))
	}
	return r
}

// oshmemOn returns the settings of OSHMEM that may be the best: for puts, gets and atomics, and for collectives,
// which may be its own or MPI's. All that they send takes the transport.
func oshmemOn(transport string) (accesses, collectives []library) {
	const anyDevice = "--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any "
	const byMPI = " --mca scoll_mpi_enable 1 --mca scoll_mpi_priority 100" //nolint:misspell // Open MPI's name
	with := func(setting, flags string) library {
		return openMPI("OSHMEM "+transport+setting, "oshcc", "oshmem.c", anyDevice+flags)
	}
	if transport == "shm" {
		ucx := "-x UCX_TLS=" + mappedOnly
		accesses = []library{with("", ucx+" --mca pml ucx")}
		return accesses, []library{accesses[0], with(", MPI's collectives", ucx+" --mca pml ucx"+byMPI), with(", ob1's collectives", ucx+" --mca pml ob1"+byMPI)}
	}
	const ucx, long = "-x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo", " -x UCX_TCP_TX_SEG_SIZE=256K -x UCX_TCP_RX_SEG_SIZE=256K"
	accesses = []library{with("", ucx+" --mca pml ucx"), with(", 256K", ucx+long+" --mca pml ucx")}
	return accesses, []library{accesses[1], with(", ob1's collectives", ucx+" --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"+byMPI)}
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
