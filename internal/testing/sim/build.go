package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/testing/sim/rewrite"
)

const (
	module  = "github.com/weft-hpc/weft"
	model   = module + "/tests/model"
	network = module + "/internal/testing/sim/network"
)

// simulated matches the packages that are rewritten. The others must neither block nor start goroutines.
var simulated = regexp.MustCompile(`^` + module + `(|/tests/model|/internal/(engine.*|sched/.*|transport/bond|base/throttle|choose))$`)

// A listed is a package as the go command describes it.
type listed struct {
	ImportPath, Dir, Export, ForTest string
	GoFiles, TestGoFiles, SFiles     []string
	HFiles, EmbedFiles, TestImports  []string
	Module                           *struct{ Dir string }
}

func goCommand(dir, verb string, args ...string) ([]byte, error) {
	cmd := exec.Command("go", append([]string{verb, "-trimpath", "-tags=weftsim"}, args...)...)
	var complaint bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s%s", verb, err, out, &complaint)
	}
	return out, nil
}

func list(args ...string) (all []listed, err error) {
	out, err := goCommand("", "list", append([]string{"-json"}, args...)...)
	for d := json.NewDecoder(bytes.NewReader(out)); err == nil && d.More(); {
		all = append(all, listed{})
		err = d.Decode(&all[len(all)-1])
	}
	return all, err
}

// A copier makes the simulator's copy of the module.
type copier struct {
	root, dir string
	fset      *token.FileSet
	checked   map[string]*types.Package
	compiled  types.Importer
	faults    []fault
}

// Import implements [types.Importer].
func (c *copier) Import(path string) (*types.Package, error) {
	if pkg := c.checked[path]; pkg != nil {
		return pkg, nil
	}
	return c.compiled.Import(path)
}

// build compiles the model's tests and the product for the simulator in dir, and returns the program.
func build(dir string, cover bool, faults []fault) (program string, err error) {
	own, exports, err := packages()
	if err != nil {
		return "", err
	}
	c := &copier{root: own[0].Module.Dir, dir: dir, fset: token.NewFileSet(), checked: map[string]*types.Package{}, faults: faults}
	c.compiled = importer.ForCompiler(c.fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, p := range own {
		if err := c.copyPackage(p); err != nil {
			return "", err
		}
	}
	if err := c.copyFiles(c.root, "go.mod", "go.sum"); err != nil {
		return "", err
	}
	if err := c.writeFrameNames(); err != nil {
		return "", err
	}
	program = filepath.Join(dir, "model.test")
	args := []string{"-c", "-vet=off", "-ldflags=-w", "-o", program}
	if cover {
		args = append(args, "-coverpkg=./internal/engine/...,./internal/sched/...")
	}
	_, err = goCommand(dir, "test", append(args, model)...)
	return program, err
}

// packages returns those of this module that the model needs, each after its
// imports, and where the compiled forms of all others are.
func packages() (own []listed, exports map[string]string, err error) {
	tests, err := list(model)
	if err != nil {
		return nil, nil, err
	}
	all, err := list(append([]string{"-deps"}, tests[0].TestImports...)...)
	if err != nil {
		return nil, nil, err
	}
	foreign := []string{"-export"}
	for _, p := range all {
		if strings.HasPrefix(p.ImportPath, module) {
			own = append(own, p)
		} else {
			foreign = append(foreign, p.ImportPath)
		}
	}
	tests[0].GoFiles = append(tests[0].GoFiles, tests[0].TestGoFiles...)
	all, err = list(foreign...)
	exports = map[string]string{}
	for _, p := range all {
		exports[p.ImportPath] = p.Export
	}
	return append(own, tests[0]), exports, err
}

func (c *copier) copyPackage(p listed) error {
	rewritten := simulated.MatchString(p.ImportPath)
	var files []*ast.File
	var sources [][]byte
	for _, name := range p.GoFiles {
		source, err := c.read(filepath.Join(p.Dir, name))
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(c.fset, filepath.Join(p.Dir, name), source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files, sources = append(files, file), append(sources, source)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}}
	// The compiler reports errors, and better. Some appear only because nothing has been rewritten yet.
	config := types.Config{Importer: c, IgnoreFuncBodies: !rewritten, Error: func(error) {}}
	c.checked[p.ImportPath], _ = config.Check(p.ImportPath, c.fset, files, info)
	for i, source := range sources {
		var err error
		if rewritten {
			source, err = rewrite.File(c.fset, info, files[i], source)
		}
		if err == nil {
			err = c.write(filepath.Join(p.Dir, p.GoFiles[i]), source)
		}
		if err != nil {
			return err
		}
	}
	return c.copyFiles(p.Dir, slices.Concat(p.SFiles, p.HFiles, p.EmbedFiles)...)
}

// read returns a file of the module, with its faults put back.
func (c *copier) read(path string) ([]byte, error) {
	source, err := os.ReadFile(path)
	for _, f := range c.faults {
		if err == nil && filepath.Join(c.root, f.file) == path {
			source, err = f.apply(source)
		}
	}
	return source, err
}

func (c *copier) write(original string, data []byte) error {
	path := filepath.Join(c.dir, strings.TrimPrefix(original, c.root))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func (c *copier) copyFiles(dir string, names ...string) error {
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = c.write(filepath.Join(dir, name), data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) writeFrameNames() error {
	text := fmt.Sprintf("package network\nimport %q\nfunc init() {\nFrameNames = map[transport.Op]string{}\n", module+"/internal/transport")
	scope := c.checked[module+"/internal/wire"].Scope()
	for _, name := range scope.Names() {
		if op, ok := scope.Lookup(name).(*types.Const); ok && strings.HasSuffix(op.Type().String(), "/transport.Op") {
			text += fmt.Sprintf("FrameNames[%v] = %q\n", op.Val(), name)
		}
	}
	return c.write(filepath.Join(c.root, strings.TrimPrefix(network, module), "names.go"), []byte(text+"}\n"))
}
