//go:build amd64 || arm64

package pmix

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"unsafe" // values come back in the C library's memory

	"github.com/ebitengine/purego"
)

// The constants and layouts of pmix_common.h, which the PMIx standard's ABI fixes.
const (
	typeBool   = 1
	typeUint32 = 14
	typeBytes  = 27

	scopeGlobal  = 3
	rankWildcard = 1<<32 - 2

	keyJobSize     = "pmix.job.size"
	keyCollectData = "pmix.collect"
)

type status int32

// A proc is a pmix_proc_t.
type proc struct {
	namespace [256]byte
	rank      uint32
}

// A scalar is a pmix_value_t that holds a number or a bool.
type scalar struct {
	kind   uint16
	number uint64
	_      [2]uint64
}

// A byteObject is a pmix_value_t that holds bytes.
type byteObject struct {
	kind uint16
	data *byte
	size uint64
	_    uint64
}

// An info is a pmix_info_t.
type info struct {
	key   [512]byte
	_     uint32
	value scalar
}

// A library is the functions of libpmix that a job needs.
type library struct {
	init     func(self *proc, options *info, n uint64) status
	put      func(scope uint8, key string, v *byteObject) status
	commit   func() status
	fence    func(procs *proc, nProcs uint64, options *info, n uint64) status
	get      func(owner *proc, key string, options *info, n uint64, v *unsafe.Pointer) status
	finalize func(options *info, n uint64) status
	abort    func(code int32, message string, procs *proc, n uint64) status
	describe func(status) string
	free     func(unsafe.Pointer)
}

func load() (*library, error) {
	path := "libpmix.so.2"
	if dir := os.Getenv("OMPI_LIBDIR_LOC"); dir != "" {
		// Open MPI may have been built with a copy of its own, which the loader does not know.
		if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
			path = filepath.Join(dir, path)
		}
	}
	// Older versions load plugins that expect the library's symbols to be global.
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, fmt.Errorf("the launcher speaks PMIx, but its library cannot be loaded; add its folder to LD_LIBRARY_PATH: %w", err)
	}
	l := new(library)
	for name, function := range map[string]any{ // any, since each has its own signature
		"PMIx_Init": &l.init, "PMIx_Put": &l.put, "PMIx_Commit": &l.commit, "PMIx_Fence": &l.fence, "PMIx_Get": &l.get,
		"PMIx_Finalize": &l.finalize, "PMIx_Abort": &l.abort, "PMIx_Error_string": &l.describe,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		purego.RegisterFunc(function, address)
	}
	// The library allocates with the process's malloc, which may not be the C library's.
	free, err := purego.Dlsym(purego.RTLD_DEFAULT, "free")
	if err != nil {
		return nil, err
	}
	purego.RegisterFunc(&l.free, free)
	return l, nil
}

func (l *library) check(function string, s status) error {
	if s == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", function, l.describe(s))
}

// lookUp returns a value of the given kind, which the caller frees.
func (l *library) lookUp(owner proc, key string, kind uint16) (unsafe.Pointer, error) {
	var v unsafe.Pointer
	if err := l.check("PMIx_Get of "+key, l.get(&owner, key, nil, 0, &v)); err != nil {
		return nil, err
	}
	if v == nil || (*scalar)(v).kind != kind {
		return nil, fmt.Errorf("PMIx_Get of %s: the value has the wrong type", key)
	}
	return v, nil
}

func (l *library) getUint32(owner proc, key string) (uint32, error) {
	v, err := l.lookUp(owner, key, typeUint32)
	if err != nil {
		return 0, err
	}
	defer l.free(v)
	return uint32((*scalar)(v).number), nil
}

func (l *library) getBytes(owner proc, key string) ([]byte, error) {
	v, err := l.lookUp(owner, key, typeBytes)
	if err != nil {
		return nil, err
	}
	object := (*byteObject)(v)
	defer l.free(v)
	defer l.free(unsafe.Pointer(object.data))
	return bytes.Clone(unsafe.Slice(object.data, object.size)), nil
}

func (l *library) putBytes(key string, data []byte) error {
	return l.check("PMIx_Put", l.put(scopeGlobal, key, &byteObject{kind: typeBytes, data: unsafe.SliceData(data), size: uint64(len(data))}))
}

// publish returns when every rank has published, and all the values are on this host.
func (l *library) publish() error {
	if err := l.check("PMIx_Commit", l.commit()); err != nil {
		return err
	}
	collect := &info{value: scalar{kind: typeBool, number: 1}}
	copy(collect.key[:], keyCollectData)
	return l.check("PMIx_Fence", l.fence(nil, 0, collect, 1))
}
