package manual

import _ "github.com/weft-hpc/weft/shmem/pmix" // docs/shmem.md shows this line.
