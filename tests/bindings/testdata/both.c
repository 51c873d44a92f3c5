// A program that uses OpenSHMEM too, with one Go runtime. Each PE dials the next.
#include "check.h"

#include <shmem.h>

static char address[64];

int main(void) {
	weft_worker w;
	weft_listener l;
	weft_status st;
	char *mine, next[64];
	OK(weft_worker_create(NULL, &w));
	shmem_init();
	OK(weft_listen(w, "127.0.0.1:0", &l));
	OK(weft_listener_address(l, &mine));
	strcpy(address, mine);
	free(mine);
	shmem_barrier_all();
	int me = shmem_my_pe(), n = shmem_n_pes(), got;
	shmem_getmem(next, address, sizeof next, (me + 1) % n);
	OK(weft_send(dial(w, next), 1, weft_bytes(&me, sizeof me), NULL, NULL));
	OK(weft_recv_match(w, (weft_match){.tag = 1}, weft_bytes(&got, sizeof got), NULL, &st));
	CHECK(n == 2 && got == (me + n - 1) % n);
	shmem_barrier_all();
	OK(weft_worker_close(w));
	shmem_finalize();
	return 0;
}
