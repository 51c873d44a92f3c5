/* The profiling interface: every routine of shmem.h under a second name. */
#ifndef WEFT_PSHMEM_H
#define WEFT_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
@PROFILING@
#ifdef __cplusplus
}
#endif

#endif
