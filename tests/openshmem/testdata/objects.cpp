// A C++ program whose global object holds the library from before main until after it.
#include <shmem.h>
#include <shmemx.h>

#include <iostream>

namespace {

struct Library {
	long *box;
	Library() {
		shmem_init();
		box = static_cast<long *>(shmem_calloc(1, sizeof *box));
	}
	~Library() {
		shmem_barrier_all();
		if (*box == shmem_n_pes()) std::cout << "PE " << shmem_my_pe() << " passed" << std::endl;
		shmem_free(box);
		shmem_finalize();
	}
} library;

} // namespace

int main() {
	for (int pe = 0; pe < shmem_n_pes(); pe++) shmem_long_atomic_inc(library.box, pe);
}
