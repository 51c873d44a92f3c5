//go:build linux

package openshmem

import (
	"strings"
	"testing"
)

func TestTableWithAMistakeIsRefused(t *testing.T) {
	for _, table := range []string{"[once]\nvoid shmem_init(void);", "[nothing]\nvoid shmem_init(void) {}"} {
		if _, err := generate(table); err == nil || !strings.Contains(err.Error(), "shmem_init") {
			t.Errorf("%q: %v", table, err)
		}
	}
}
