// What the Go half tells the libraries that load it.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define FORKED_TEXT \
	"this process was forked from one that had already used weft, whose threads it lacks; " \
	"fork before the first use, or start the child with exec (in Python: multiprocessing's \"spawn\")"

#define GO_HALF "weft_go_half"

struct go_half {
	pid_t pid; // of the process that loaded it
	bool (*fits)(char *digest); // of the headers that join the halves, which the build defines as WEFT_INTERFACE
	void (*prepare_thread)(void);
};
