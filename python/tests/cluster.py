"""Runs a Dask cluster of processes over weft://. See test_dask.py, which gives it a network namespace."""

import os
import signal
import time

import distributed.utils

# Dask finds its own address by aiming a socket at a public one. Its processes import this file too.
distributed.utils._get_ip = lambda host, port, family: "127.0.0.1"

if __name__ == "__main__":
    import dask
    import dask.array as da
    import numpy as np
    from distributed import Client, LocalCluster

    dask.config.set({"distributed.admin.system-monitor.gil.enabled": False})
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "memory_limit": 0, "death_timeout": 150}
    cluster = LocalCluster(protocol="weft://", host="127.0.0.1", **options)
    with cluster, Client(cluster, timeout=150) as client:
        assert all(address.startswith("weft://") for address in [cluster.scheduler_address, *client.nthreads()])
        assert client.scheduler_comm.comm.extra_info == {"transport": os.environ["WEFT_TRANSPORTS"]}
        data = np.random.default_rng(1).integers(0, 1000, (1024, 1024))
        rows = da.from_array(data, chunks=(128, -1))

        def job(delay):
            slow = rows.map_blocks(lambda block: time.sleep(delay) or block + 1, dtype=data.dtype)
            return client.compute(slow.rechunk((-1, 128), method="p2p").map_blocks(np.sort, axis=0))

        expected = np.sort(data + 1, axis=0)
        assert np.array_equal(job(0).result(), expected)
        victim = min(client.run(os.getpid).values())
        running = job(0.2)
        time.sleep(0.4)
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        assert np.array_equal(running.result(), expected)
        print("right twice", flush=True)
