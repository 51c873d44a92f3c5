/* The specification requires this header. Weft has no extensions. */
#include "shmem.h"
