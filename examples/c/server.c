/* Prints its address, and answers each call with id 1 with the data that it came with.
 *
 *	cc -o server server.c $(pkg-config --cflags --libs weft)
 *	./server 127.0.0.1:7400 */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { ECHO = 1 };

static char buffer[1 << 20]; /* A longer call fails. */

static void check(int code) {
	if (code != WEFT_OK) {
		fprintf(stderr, "%s\n", weft_error());
		exit(1);
	}
}

int main(int argc, char **argv) {
	if (argc != 2) {
		fprintf(stderr, "usage: server ADDRESS\n");
		return 2;
	}
	char *address = argv[1];
	weft_worker worker;
	weft_queue queue;
	weft_listener listener;
	check(weft_worker_create(NULL, &worker));
	check(weft_queue_create(worker, &queue));
	check(weft_handle(worker, ECHO, queue, 0));
	check(weft_listen(worker, address, &listener));
	check(weft_listener_address(listener, &address));
	puts(address);
	fflush(stdout);
	free(address);

	weft_status calls[32];
	size_t count;
	while (weft_queue_wait(queue, calls, 32, &count, WEFT_FOREVER) == WEFT_OK) {
		for (weft_status *call = calls; call < calls + count; call++) {
			if (weft_message_read(call->message, weft_bytes(buffer, sizeof buffer), NULL, NULL) == WEFT_OK)
				weft_message_reply(call->message, NULL, 0, weft_bytes(buffer, call->len), NULL, NULL);
			weft_message_close(call->message); // A call that has no answer fails.
		}
	}
	return 0;
}
