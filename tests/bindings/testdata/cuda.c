// CUDA regions, on whichever libcuda.so.1 the loader finds.
#include "check.h"

int main(int argc, char **argv) {
	CHECK(argc == 2);
	struct peer peer = start_peer(argv[1]);
	weft_worker w;
	weft_region whole, part;
	weft_region_info info;
	char got[5];
	OK(weft_worker_create(NULL, &w));
	weft_endpoint e = dial(w, peer.address);
	OK(weft_alloc_cuda(w, 0, 4096, WEFT_READ, &whole));
	OK(weft_region_describe(whole, &info));
	OK(weft_register_cuda(w, (char *)info.data + 100, 5, 0, &part));
	OK(weft_call(e, echo, NULL, 0, TEXT("hello"), weft_spans(whole, &(weft_span){100, 5}, 1), NULL, NULL));
	OK(weft_call(e, echo, NULL, 0, weft_spans(part, &(weft_span){0, 5}, 1), weft_bytes(got, 5), NULL, NULL));
	CHECK(memcmp(got, "hello", 5) == 0);
	OK(weft_region_close(part));
	OK(weft_worker_close(w));
	stop_peer(peer);
	return 0;
}
