package main

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/config"
)

func shmemRows() []row {
	rows := []row{
		shmemRow("fetch-add", 8, 2, nanos, 2, oshmem),
		shmemRow("put-rate", 8, 2, rate, 2, oshmem),
		{name: "shmem/job/8-PEs", unit: nanos, target: 5, runs: 3, weft: weftLibrary.starting(8), peers: []contender{oshmem.starting(8)}},
		shmemRow("barrier", 8, 8, nanos, 1, mpiOneCopy, oshmem),
	}
	for _, pes := range []int{2, 4} {
		rows = append(rows,
			shmemRow("barrier", 8, pes, nanos, 1.2, mpiOneCopy, oshmem),
			shmemRow("reduce", 8, pes, nanos, 1.2, mpiOneCopy, oshmem))
		for _, c := range []order{
			{work: "reduce", size: 64 * kib}, {work: "reduce", size: 16 * mib},
			{work: "broadcast", size: 8}, {work: "broadcast", size: 64 * kib}, {work: "broadcast", size: 16 * mib},
			{work: "all-to-all", size: 64 * kib},
		} {
			rows = append(rows, shmemRow(c.work, c.size, pes, nanos, 1, mpiOneCopy, mpiTwoCopies))
		}
	}
	rows = append(rows,
		row{name: "shmem/first-contact/64-PEs", unit: nanos, target: 1e9, runs: 3, weft: weftLibrary.printing("first-contact", 64)},
		row{name: "shmem/waiting/64-PEs/cpu", unit: coreShare, target: 0.1, runs: 1, weft: weftLibrary.printing("waiting", 64)})
	return grouped("Package shmem", rows)
}

func shmemRow(work string, size, pes int, u unit, target float64, peers ...library) row {
	o := order{work: work, size: size}
	r := row{unit: u, target: target, probed: true, weft: weftLibrary.doing(o, pes, u)}
	r.name = fmt.Sprintf("shmem/%s/%s/%d-PEs", work, config.FormatSize(int64(size)), pes)
	if work == "barrier" {
		r.name = fmt.Sprintf("shmem/barrier/%d-PEs", pes)
	}
	for _, lib := range peers {
		r.peers = append(r.peers, lib.doing(o, pes, u))
	}
	return r
}
