package grpc

import (
	"context"
	"maps"
	"sync"
	"testing"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/containerd/containerd/v2/core/content/testsuite"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/containerd/v2/plugins/services/content/contentserver"
	"github.com/opencontainers/go-digest"

	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

// containerd's own suite drives its own client of its content service, which has unary
// methods and streams in one and both directions.
func TestContainerdContentService(t *testing.T) {
	// containerd's store leaves a file open, so this has no check for leaks.
	for _, tr := range testbed.Selected(transports...) {
		t.Run(tr.Name, func(t *testing.T) {
			testsuite.ContentSuite(t, "weft", func(ctx context.Context, root string) (context.Context, content.Store, func() error, error) {
				store, err := local.NewLabeledStore(root, &labels{all: make(map[digest.Digest]map[string]string)})
				if err != nil {
					return nil, nil, nil, err
				}
				server, limit := testbed.Listen(t, tr), weftgrpc.MaxRecvMsgSize(16<<20) // containerd sets this limit too.
				contentapi.RegisterContentServer(weftgrpc.NewServer(server.W, limit), contentserver.New(store))
				_, c := connect(t, tr, server.L.DialString(), limit)
				return ctx, proxy.NewContentStore(c), c.Close, nil
			})
		})
	}
}

// labels is the store of labels that containerd leaves to its user.
type labels struct {
	mu  sync.Mutex
	all map[digest.Digest]map[string]string
}

func (l *labels) Get(d digest.Digest) (map[string]string, error) { return l.Update(d, nil) }

func (l *labels) Set(d digest.Digest, values map[string]string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all[d] = maps.Clone(values)
	return nil
}

func (l *labels) Update(d digest.Digest, changes map[string]string) (map[string]string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	values := make(map[string]string)
	maps.Copy(values, l.all[d])
	maps.Copy(values, changes)
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	l.all[d] = values
	return maps.Clone(values), nil
}
