/* Calls a handler of a Weft server, and prints the answer, whatever its length.
 *
 *	cc -o client client.c $(pkg-config --cflags --libs weft)
 *	./client ADDRESS ID DATA [HEADER] */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

static void check(int code) {
	if (code != WEFT_OK) {
		fprintf(stderr, "client: %s\n", weft_error());
		exit(1);
	}
}

int main(int argc, char **argv) {
	if (argc != 4 && argc != 5) {
		fprintf(stderr, "usage: client ADDRESS ID DATA [HEADER]\n");
		return 2;
	}
	const char *data = argv[3], *header = argc == 5 ? argv[4] : "";
	const weft_options *patient = WEFT_OPTIONS(.timeout = 10 * WEFT_SECOND);
	weft_worker worker;
	weft_status dialled, answer;
	check(weft_worker_create(NULL, &worker));
	check(weft_dial(worker, argv[1], NULL, patient, &dialled));
	check(weft_call_message(dialled.endpoint, (uint16_t)atoi(argv[2]), header, strlen(header), weft_bytes(data, strlen(data)), patient, &answer));

	char *text = malloc(answer.len);
	check(weft_message_read(answer.message, weft_bytes(text, answer.len), patient, NULL));
	fwrite(text, 1, answer.len, stdout);
	free(text);
	check(weft_worker_close(worker)); /* That closes the message and the endpoint too. */
	return 0;
}
