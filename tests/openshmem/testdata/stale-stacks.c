// Has Memcheck take all of Go's heap for stack frames that were popped, as it may any part by chance.
#include "check.h"

#include <valgrind/memcheck.h>

// Valgrind keeps the program's own mappings below this, and Go chooses addresses at random.
#define VALGRINDS_OWN_END 0x2000000000

static void spoil_go_heap(void) {
	FILE *maps = fopen("/proc/self/maps", "r");
	CHECK(maps);
	char line[4096], access[5];
	for (unsigned long start, end, inode; fgets(line, sizeof line, maps);)
		if (sscanf(line, "%lx-%lx %4s %*s %*s %lu", &start, &end, access, &inode) == 4 && !strcmp(access, "rw-p") && !inode && start >= VALGRINDS_OWN_END && start < 1UL << 46)
			VALGRIND_MAKE_MEM_NOACCESS(start, end - start);
	fclose(maps);
}

// Every access of Go's is then an error to look up, so the program does little.
int main(void) {
	shmem_init();
	spoil_go_heap();
	CHECK(shmem_malloc(1 << 20));
	passed();
	fflush(stdout);
	_exit(0);
}
